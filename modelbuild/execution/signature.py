"""What decides a step's outputs. No folder's name enters it, so that checkouts and machines share results."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from modelbuild.base.scripts import is_script
from modelbuild.execution.code import Code
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.inputs import files_of, script_imports, source_format
from modelbuild.execution.interpreter import Interpreter
from modelbuild.plan.step import Files, Step

Digest: TypeAlias = Callable[[Path], str | None]


class Job(NamedTuple):
    """A step with its inputs as they are now."""

    step: Step
    files: Mapping[Path, Sequence[Path]]  # that each input stands for
    # The rest is empty in a job that is not signed.
    digests: Mapping[Path, str | None] = {}  # of all those files; None for one that is missing
    toolchain: Mapping[str, str] = {}
    key: str = ""


def unsigned_job(step: Step, digest_cache: DigestCache, digest: Digest) -> Job:
    """Returns a job that can run but has no key, which spares hashing where nothing will keep the result."""
    step = _with_frontend(step, digest_cache)
    files = {given: files_of(step, given, digest_cache) for given in step.input_paths}
    if step.listed:
        listings = [_listing(given, files[given], digest) for given in step.listed]
        step = replace(step, options={**step.options, "listings": [[e for e in each if e[1]] for each in listings]})
    return Job(step, files)


class Signer:
    def __init__(self, digest_cache: DigestCache, interpreter: Interpreter) -> None:
        self.digest_cache = digest_cache
        self.code = Code(digest_cache)
        self._interpreter = interpreter
        self._reach = cache(self.code.reach)
        self.toolchain = cache(self._toolchain)

    def recipe(self, step: Step) -> bytes:
        """All but the contents of the inputs."""
        step = _with_frontend(step, self.digest_cache)
        toolchain = self.toolchain(step.module, step.folders)
        for script in filter(is_script, step.models):
            toolchain = toolchain | self._interpreter.versions(script_imports(script, self.digest_cache).libraries)
        described = [step.stage, step.options, _names(step.inputs), _names(step.outputs), toolchain]
        return json.dumps(described).encode()

    def job(self, step: Step, seen: Mapping[Path, str]) -> Job:
        """`seen` has the digests on which the decision to run the step rested, which are the ones to record."""
        digest = cache(lambda file: seen.get(file) or self.digest_cache.digest(file))
        step = _with_frontend(step, self.digest_cache)
        job = unsigned_job(step, self.digest_cache, digest)
        contents = [_listing(given, job.files[given], digest) for given in step.input_paths]
        return job._replace(
            digests={file: digest(file) for group in job.files.values() for file in group},
            toolchain=self.toolchain(step.module, step.folders),
            key=hashlib.sha256(self.recipe(step) + json.dumps(contents).encode()).hexdigest(),
        )

    def changed_input(self, job: Job) -> Path | None:
        """An input that is no longer as the job's key describes it."""
        now = self.job(job.step, {}).digests
        return next((file for file in (*job.digests, *now) if job.digests.get(file) != now.get(file)), None)

    def changed_code(self, module: str, folders: tuple[str, ...]) -> str | None:
        """The name of modelbuild or of a library, if a stage's toolchain no longer describes it."""
        reach = self._reach(module, folders)
        return "modelbuild" if self.code.has_changed(reach) else self._interpreter.changed_library(reach.foreign)

    def _toolchain(self, module: str, folders: tuple[str, ...]) -> dict[str, str]:
        """The digest of the stage's own code, and the version of each library that it can import."""
        reach = self._reach(module, folders)
        return {"modelbuild": reach.digest, **self._interpreter.versions(reach.foreign)}


def _with_frontend(step: Step, digest_cache: DigestCache) -> Step:
    """Content decides a source's format, and another builder may generate the source, so this cannot be planned."""
    if not step.source:
        return step
    spec = source_format(step.source, digest_cache)
    return replace(step, options={**step.options, "frontend": spec and spec.name}, source=())


def _listing(given: Path, files: Sequence[Path], digest: Digest) -> list[tuple[str, str | None]]:
    return [(file.relative_to(given.parent).as_posix(), digest(file)) for file in files]


def _names(files: Files) -> dict[str, Any]:
    return {
        keyword: [path.name for path in entry] if isinstance(entry, tuple) else entry and entry.name
        for keyword, entry in files.items()
    }
