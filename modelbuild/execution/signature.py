"""What decides a step's outputs. No folder's name enters it, so that checkouts and machines share results."""

import hashlib
import json
from collections.abc import Mapping, Sequence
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
    files: Mapping[Path, Sequence[Path]]  # that each input stands for
    digests: Mapping[Path, str | None]  # of all those files; None for one that is missing
    toolchain: Mapping[str, str]
    key: str


class Signer:
    def __init__(self, memo: Memo, interpreter: Interpreter) -> None:
        self._memo = memo
        self._code = Code(memo)
        self._interpreter = interpreter
        self._toolchains: dict[tuple[str, str | None], dict[str, str]] = {}

    def toolchain(self, module: str, target: str | None) -> Mapping[str, str]:
        """The digest of the stage's own code, and the version of each library that it can import."""
        stage = module, target
        if stage not in self._toolchains:
            reach = self._code.reach(*stage)
            self._toolchains[stage] = {"modelbuild": reach.digest, **self._interpreter.versions(reach.foreign)}
        return self._toolchains[stage]

    def recipe(self, step: Step) -> bytes:
        """All but the contents of the inputs."""
        toolchain = self.toolchain(step.module, step.target)
        described = [step.stage, step.options, _names(step.inputs), _names(step.outputs), toolchain]
        return json.dumps(described).encode()

    def job(self, step: Step, seen: Mapping[Path, str]) -> Job:
        """`seen` has the digests on which the decision to run the step rested, which are the ones to record."""
        files = {given: files_of(step, given, self._memo) for given in step.input_paths}
        digests = {file: seen.get(file) or self._memo.digest(file) for group in files.values() for file in group}
        contents = [
            [(file.relative_to(given.parent).as_posix(), digests[file]) for file in files[given]]
            for given in step.input_paths
        ]
        key = hashlib.sha256(self.recipe(step) + json.dumps(contents).encode()).hexdigest()
        return Job(step, files, digests, self.toolchain(step.module, step.target), key)


def _names(files: Files) -> dict[str, Any]:
    return {
        keyword: [path.name for path in entry] if isinstance(entry, tuple) else entry and entry.name
        for keyword, entry in files.items()
    }
