"""Carrying out a plan without SCons: every step in order, with no record of earlier builds but a cache."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from modelbuild.base.errors import UsageError
from modelbuild.base.mentions import Language
from modelbuild.base.messages import shown
from modelbuild.console.announcement import announcement
from modelbuild.console.display import showing
from modelbuild.execution import guard
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.runner import note_lines
from modelbuild.execution.session import BuildSession
from modelbuild.execution.settings import Settings
from modelbuild.plan.step import Step, dependents, published_by, sources_of


@contextmanager
def work_folder() -> Iterator[Path]:
    """A place for intermediates. On Windows, one that is still mapped cannot be removed."""
    with TemporaryDirectory(prefix="modelbuild-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def carry_out(steps: Iterable[Step], cache_dir: Path | None = None, *, announce: bool = False) -> list[str]:
    """Returns the lines of the steps' notes, which it has printed. It prints only on standard error."""
    distinct, digest_cache = list({step.output_paths[0]: step for step in steps}.values()), DigestCache()
    optional = {path for step in distinct for path in step.may_lack}
    for path in sorted(sources_of(distinct) - optional):
        if not path.exists():
            raise UsageError(f"{shown(path)}: there is no such file")
    guard.refuse(guard.conflicts_of_plan(distinct, digest_cache))
    settings = replace(Settings.from_variables(lambda name: os.environ.get(name, "")), cache_dir=cache_dir)
    notes: list[str] = []
    with _stdout_to_stderr(), closing(BuildSession(digest_cache, in_process=True)) as session:
        for step in distinct:
            with showing(step.title):
                job = session.job(step, settings, {})
                stale = published_by(dependents(step, distinct))
                result = session.retrieve(job, settings) or session.run(job, settings, stale)
            lines = note_lines(step, result.notes, Language.FLAGS)
            notes += lines.splitlines()
            sys.stderr.write(lines + (announcement(step, digest_cache) if announce else ""))
    return notes


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """As in a worker, so that what a user's reader or a native library prints cannot damage a command's output."""
    assert sys.__stdout__
    sys.__stdout__.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.__stdout__.flush()
        os.dup2(original, 1)
        os.close(original)
