"""Release: checked artifacts, their manifests, sums and provenance, in one archive."""

import json
from collections.abc import Mapping, Sequence
from filecmp import cmp
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import mention
from modelbuild.formats.protobuf import wire
from modelbuild.shipping import release


def run(
    *,
    files: Sequence[Path],
    checked: Sequence[Path],
    reports: Sequence[Path],
    sources: Sequence[Path],
    listings: Sequence[Sequence[tuple[str, str]]],
    archive: Path,
    names: Sequence[str],
    artifacts: Mapping[str, Any],
) -> None:
    """Each of `files` goes in under its entry of `names`, if it equals its entry of `checked`.

    `artifacts` describes each artifact, with the positions in `sources` of what it was built from. `reports` are the
    check files of all those that do not have check=False.
    """
    for report in reports:
        if json.loads(report.read_bytes())["shapes_only"]:
            raise ModelError(
                f"{report.name.removesuffix('.check.json')} was never compared with its source, since every output is "
                f"random. Add a tensor from before the random operator to {mention('outputs')}, "
                f"or release it with {mention('check', False)}."
            )
    for file, original in zip(files, checked, strict=True):
        if not cmp(file, original, shallow=False):
            raise ModelError(f"{file} is not the file that passed the check. Remove it and build again.")
    described = [[release.descriptor(*entry) for entry in sorted(listing)] for listing in listings]
    parameters = {
        name: {**about, "sources": [entry for index in about["sources"] for entry in described[index]]}
        for name, about in artifacts.items()
    }
    dependencies = [entry for entries in described for entry in entries]
    release.write(archive, dict(zip(names, map(wire.mapped, files), strict=True)), parameters, dependencies)
