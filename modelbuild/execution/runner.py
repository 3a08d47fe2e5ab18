"""Running one step, or taking its results from a cache, so that its outputs are right or absent."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from modelbuild.errors import ModelError, UsageError
from modelbuild.execution.call import Call, Outcome, describe, explain, notes_of
from modelbuild.execution.drafts import Drafts
from modelbuild.execution.memo import Memo, sha256
from modelbuild.execution.signature import Job
from modelbuild.plan.step import PUBLISH, Step

if TYPE_CHECKING:
    from modelbuild.execution.cache import Cache

# Runs a job's stage somewhere, and leaves each of its outputs at the path that the mapping gives for it.
Backend: TypeAlias = Callable[[Job, Mapping[Path, Path]], Outcome]


def on_this_machine(perform: Callable[[Call], Outcome]) -> Backend:
    return lambda job, drafts: perform(describe(job.step, lambda path: str(drafts[path])))


def run(job: Job, backend: Backend, memo: Memo) -> list[str]:
    """Run the step and return its notes. A failure raises `ModelError`, and leaves nothing for a later step."""
    step = job.step
    with Drafts(step.output_paths) as drafts:
        try:
            return _produce(job, backend, drafts, memo)
        except (ModelError, OSError) as error:
            _withdraw(step, drafts)
            message = _about_subject(step, explain(error), drafts)
            raise (UsageError if isinstance(error, UsageError) else ModelError)(message) from None


def retrieve(job: Job, cache: Cache, memo: Memo) -> list[str] | None:
    """Take the step's outputs from a cache and return its notes, or return None."""
    with suppress(OSError), Drafts(job.step.output_paths) as drafts:
        if entry := cache.fetch(job.key, list(drafts.paths.values())):
            _commit(job.step, drafts, entry.digests, memo)
            return entry.notes
    return None


def note_lines(step: Step, notes: Sequence[str]) -> str:
    about = f"{shown(step.subject)}: " if step.subject else ""
    return "".join(f"{about}note: {note}\n" for note in notes)


def shown(path: Path) -> str:
    """A path as users would type it here."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _produce(job: Job, backend: Backend, drafts: Drafts, memo: Memo) -> list[str]:
    step = job.step
    notes: list[str]
    if step.stage == PUBLISH:
        notes, digests = [], _copy(job, drafts)
    else:
        notes = notes_of(backend(job, drafts.paths))
        digests = [sha256(draft) for draft in drafts.paths.values()]
    for path, digest in job.digests.items():
        if memo.digest(path) != digest:  # else the new content's results would be cached as the old content's
            raise ModelError(f"{path} changed during the build. Build again.")
    _commit(step, drafts, digests, memo)
    return [_with_users_paths(note, drafts) for note in notes]


def _copy(job: Job, drafts: Drafts) -> list[str]:
    if missing := [path for path, digest in job.digests.items() if not digest]:  # a failure that `scons -i` ignored
        raise ModelError(f"{missing[0]} was not built")
    sources = job.step.input_paths[: len(drafts.paths)]
    for source, draft in zip(sources, drafts.paths.values(), strict=True):
        shutil.copyfile(source, draft)
    return [str(job.digests[source]) for source in sources]


def _commit(step: Step, drafts: Drafts, digests: Sequence[str], memo: Memo) -> None:
    for path in step.obsoletes:
        path.unlink(missing_ok=True)
    drafts.commit()
    for path, digest in zip(drafts.paths, digests, strict=True):
        memo.record(path, digest)


def _withdraw(step: Step, drafts: Drafts) -> None:
    stale = [] if step.stage == PUBLISH else step.output_paths  # a copy that fails must not cost users their lock
    for path in (*stale, *step.withdraws):
        with suppress(OSError):
            path.unlink()
    if step.evidence and (written := drafts.paths[step.output_paths[0]]).exists():
        with suppress(OSError), Drafts([step.evidence]) as kept:
            shutil.copyfile(written, kept.paths[step.evidence])
            kept.commit()


def _about_subject(step: Step, message: str, drafts: Drafts) -> str:
    message = _with_users_paths(message, drafts)
    subject = shown(step.subject) if step.subject else ""
    return message if message.startswith(subject) else f"{subject}: {message}"


def _with_users_paths(text: str, drafts: Drafts) -> str:
    for folder in drafts.folders:
        text = text.replace(str(folder), str(folder.parent))
    here = Path.cwd()
    return text if here == here.parent else text.replace(f"{here}{os.sep}", "")
