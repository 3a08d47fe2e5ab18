"""Running one step, or taking its results from a cache, so that its outputs are right or absent."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from modelbuild.base.errors import Interrupted, ModelError
from modelbuild.base.mentions import Language, spoken
from modelbuild.base.messages import displayable, shown
from modelbuild.execution.atomic_outputs import AtomicOutputs
from modelbuild.execution.call import Outcome, StageCall, StepResult, describe, explain, notes_of
from modelbuild.execution.digest_cache import DigestCache, Stamp, sha256, stamp
from modelbuild.execution.signature import Job, Signer
from modelbuild.plan.step import PUBLISH, Step

if TYPE_CHECKING:
    from modelbuild.execution.cache import Cache

# Runs a job's stage somewhere, and leaves each of its outputs at the path that the mapping gives for it.
Backend: TypeAlias = Callable[[Job, Mapping[Path, Path]], Outcome]

_ATTEMPTS = 3


def on_this_machine(perform: Callable[[StageCall], Outcome]) -> Backend:
    return lambda job, drafts: perform(describe(job.step, lambda path: str(drafts[path])))


def run(job: Job, backend: Backend, signer: Signer | None, cache: Cache | None, stale: Iterable[Path]) -> StepResult:
    """Runs the step and caches its result. Without a `signer`, nothing is hashed and the result has no digests.

    A failure raises `ModelError`, leaves nothing for a later step, and removes the artifacts' files in `stale`.
    """
    step = job.step
    with AtomicOutputs(step.output_paths) as drafts:
        try:
            result = _undisturbed(job, backend, signer, drafts)
            if cache:  # from the drafts, which no other build can replace
                cache.store(job.key, list(drafts.paths.values()), result)
            _commit(step, drafts, result, signer.digest_cache if signer else None)
            return result
        except (ModelError, OSError) as error:
            _withdraw(step, drafts, None if isinstance(error, Interrupted) else stale)
            message = _about_subject(step, explain(error), drafts)
            message = spoken(message, step.language) if step.language else message  # else the driver speaks it
            raise (type(error) if isinstance(error, ModelError) else ModelError)(message) from None


def retrieve(job: Job, cache: Cache, digest_cache: DigestCache) -> StepResult | None:
    """Takes the step's outputs from a cache, or returns None."""
    with suppress(OSError), AtomicOutputs(job.step.output_paths) as drafts:
        if result := cache.fetch(job.key, list(drafts.paths.values())):
            _commit(job.step, drafts, result, digest_cache)
            return result
    return None


def note_lines(step: Step, notes: Sequence[str], language: Language = Language.KEYWORDS) -> str:
    about = f"{shown(step.subject)}: " if step.subject else ""
    return displayable("".join(f"{about}note: {spoken(note, step.language or language)}\n" for note in notes))


def _undisturbed(job: Job, backend: Backend, signer: Signer | None, drafts: AtomicOutputs) -> StepResult:
    """A result that was made from just the inputs and the code that the job's key describes.

    Comparing contents afterwards would miss an edit that was undone, so a step whose input was touched runs again.
    """
    for _ in range(_ATTEMPTS):
        before = _stamps(job)
        if signer and (changed := signer.changed_input(job)):
            raise Interrupted(f"{changed} changed during the build. Build again.")
        outcome = _copy(job, drafts) if job.step.stage == PUBLISH else backend(job, drafts.paths)
        if signer and (changed_code := signer.changed_code(job.step.module, job.step.folders)):
            raise Interrupted(f"{changed_code} was changed during the build. Start the build again.")
        touched = [path for path, now in _stamps(job).items() if now != before[path]]
        if not touched:
            notes = [_with_users_paths(note, drafts) for note in notes_of(outcome)]
            known, hashed = outcome.get("digests", {}), drafts.paths.values() if signer else ()
            return StepResult([known.get(str(draft)) or sha256(draft) for draft in hashed], notes)
    raise Interrupted(f"{touched[0]} changed during the build. Build again.")


def _stamps(job: Job) -> dict[Path, tuple[Stamp, Stamp]]:
    """Folders count too, since a sample may come and go, and links, since they may be pointed elsewhere and back."""
    paths = {*job.files, *(file for files in job.files.values() for file in files)}
    paths.update(file.parent for given, files in job.files.items() if given not in files for file in files)
    return {path: (stamp(path), stamp(path, follow_symlinks=False)) for path in sorted(paths)}


def _copy(job: Job, drafts: AtomicOutputs) -> Outcome:
    if missing := [path for path, digest in job.digests.items() if not digest]:  # a failure that `scons -i` ignored
        raise ModelError(f"{missing[0]} was not built")
    copies = dict(zip(drafts.paths.values(), job.step.input_paths, strict=False))
    for draft, source in copies.items():
        shutil.copyfile(source, draft)
    known = {str(draft): digest for draft, source in copies.items() if (digest := job.digests.get(source))}
    return Outcome(notes=[], digests=known)


def _commit(step: Step, drafts: AtomicOutputs, result: StepResult, digest_cache: DigestCache | None) -> None:
    for path in step.obsoletes:
        path.unlink(missing_ok=True)
    written = [draft.stat() for draft in drafts.paths.values()]
    drafts.commit()
    if digest_cache:
        for path, digest, status in zip(drafts.paths, result.digests, written, strict=True):
            digest_cache.record(path, digest, status)


def _withdraw(step: Step, drafts: AtomicOutputs, stale: Iterable[Path] | None) -> None:
    own = [] if step.stage == PUBLISH else step.output_paths  # a copy that fails must not cost users their lock
    for path in (*own, *(stale or ())):
        with suppress(OSError):
            path.unlink()
    if step.evidence and stale is not None and (written := drafts.paths[step.output_paths[0]]).exists():
        with suppress(OSError), AtomicOutputs([step.evidence]) as kept:
            shutil.copyfile(written, kept.paths[step.evidence])
            kept.commit()


def _about_subject(step: Step, message: str, drafts: AtomicOutputs) -> str:
    message = _with_users_paths(message, drafts)
    subject = shown(step.subject) if step.subject else ""
    return message if message.startswith(subject) else f"{subject}: {message}"


def _with_users_paths(text: str, drafts: AtomicOutputs) -> str:
    for file, draft in drafts.paths.items():
        text = text.replace(str(draft.parent), str(file.parent))
    here = Path.cwd()
    return text if here == here.parent else text.replace(f"{here}{os.sep}", "")
