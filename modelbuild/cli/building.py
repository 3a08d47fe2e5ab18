"""Carrying out a plan without SCons: every step in order, with no record of earlier builds but a cache."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from modelbuild.errors import UsageError
from modelbuild.execution.memo import Memo
from modelbuild.execution.runner import note_lines, shown
from modelbuild.execution.session import Session
from modelbuild.execution.settings import Settings
from modelbuild.plan.step import Step


@contextmanager
def work_folder() -> Iterator[Path]:
    """A place for intermediates. On Windows, one that is still mapped cannot be removed."""
    with TemporaryDirectory(prefix="modelbuild-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def carry_out(steps: Iterable[Step], cache_dir: Path | None = None) -> None:
    distinct = list({step.output_paths[0]: step for step in steps}.values())
    _check_paths(distinct)
    settings = Settings.from_variables(lambda name: os.environ.get(name, ""))._replace(cache_dir=cache_dir)
    with closing(Session(Memo(), in_process=True)) as session:
        for step in distinct:
            job = session.job(step, settings, {})
            notes = session.retrieve(job, settings)
            if notes is None:
                notes = session.run(job, settings)
                session.store(job, settings, notes)
            sys.stderr.write(note_lines(step, notes))


def _check_paths(steps: list[Step]) -> None:
    written: set[Path] = set()
    read: set[Path] = set()
    for step in steps:
        for path in set(step.input_paths) - written:
            if not path.exists() and path not in step.may_lack:
                raise UsageError(f"{shown(path)}: there is no such file")
            read.add(path.resolve())
        written.update(step.output_paths)
    if overwritten := [path for path in written if path.resolve() in read]:
        raise UsageError(f"{shown(overwritten[0])} would be written over its own source")
