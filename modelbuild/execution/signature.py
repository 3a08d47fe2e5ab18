"""What decides a step's outputs. No folder's name enters it, so that checkouts and machines share results."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelbuild.execution.code import Code
from modelbuild.execution.inputs import files_of
from modelbuild.execution.interpreter import Interpreter
from modelbuild.execution.memo import Memo
from modelbuild.plan.step import Files, Step


@dataclass(frozen=True)
class Job:
    """A step with its inputs as they are now."""

    step: Step
    digests: Mapping[Path, str | None]  # of every file that it reads; None for one that is missing
    toolchain: Mapping[str, str]
    key: str


class Signer:
    def __init__(self, memo: Memo, interpreter: Interpreter) -> None:
        self._memo = memo
        self._code = Code(memo)
        self._interpreter = interpreter
        self._toolchains: dict[tuple[str, str | None], dict[str, str]] = {}

    def toolchain(self, step: Step) -> Mapping[str, str]:
        """The digest of the stage's own code, and the version of each library that it can import."""
        stage = step.stage, step.options.get("target")
        if stage not in self._toolchains:
            reach = self._code.reach(*stage)
            self._toolchains[stage] = {"modelbuild": reach.digest, **self._interpreter.versions(reach.foreign)}
        return self._toolchains[stage]

    def recipe(self, step: Step) -> bytes:
        """All but the contents of the inputs."""
        described = [step.stage, step.options, _names(step.inputs), _names(step.outputs), self.toolchain(step)]
        return json.dumps(described).encode()

    def job(self, step: Step, seen: Mapping[Path, str]) -> Job:
        """`seen` has the digests on which the decision to run the step rested, which are the ones to record."""
        digests: dict[Path, str | None] = {}
        contents = []
        for given in step.input_paths:
            files = files_of(step, given, self._memo)
            digests |= {file: seen.get(file) or self._memo.digest(file) for file in files}
            contents.append([(file.relative_to(given.parent).as_posix(), digests[file]) for file in files])
        key = hashlib.sha256(self.recipe(step) + json.dumps(contents).encode()).hexdigest()
        return Job(step, digests, self.toolchain(step), key)


def _names(files: Files) -> dict[str, Any]:
    return {
        keyword: [path.name for path in entry] if isinstance(entry, tuple) else entry and entry.name
        for keyword, entry in files.items()
    }
