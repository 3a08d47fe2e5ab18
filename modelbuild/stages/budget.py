"""Check, for a budget: fail an artifact that costs more than it may."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import mention
from modelbuild.check.summary import Summary
from modelbuild.runtime import running
from modelbuild.runtime.manifest import subject


def run(
    *, files: Sequence[Path], costs: Path, target: str, budget: Mapping[str, int], entry_point: str | None = None
) -> None:
    spent = asdict(Summary.of(running.load(files[0], target, entry_point), files).costs)
    excesses = [
        f"  {name} is {spent[name]:,}, which is {spent[name] - most:,} above the budget of {most:,}"
        for name, most in budget.items()
        if spent[name] > most
    ]
    if excesses:
        heading = f"{subject(files[0], target, entry_point)} is over its budget:"
        hint = f"Lower the precision or the input's size, cut the model with {mention('outputs')}, or raise the budget."
        raise ModelError("\n".join([heading, *excesses, hint]))
    costs.write_bytes(json.dumps(spent, indent=2).encode() + b"\n")
