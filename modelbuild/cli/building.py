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
from modelbuild.plan.step import Step, sources_of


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
    outputs = {path.resolve() for step in steps for path in step.output_paths}
    optional = {path for step in steps for path in step.may_lack}
    for path in sorted(sources_of(steps)):
        if not path.exists() and path not in optional:
            raise UsageError(f"{shown(path)}: there is no such file")
        if path.resolve() in outputs:  # under another name
            raise UsageError(f"{shown(path)} would be written over its own source")
