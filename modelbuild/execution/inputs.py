"""Every file that a step reads: those it is given, those in its folders, and those that its models name."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from modelbuild.base.files import external_file, files_under
from modelbuild.base.scripts import Imports, imported_names, imports_of, is_script
from modelbuild.execution.code import PACKAGE
from modelbuild.execution.digest_cache import DigestCache, is_dir, is_file, stamp
from modelbuild.plan.catalog import SOURCES, format_of
from modelbuild.plan.step import Step
from modelbuild.spec.source import SourceSpec


def files_of(step: Step, given: Path, digest_cache: DigestCache) -> list[Path]:
    """The files that one of a step's inputs stands for. Some may not exist."""
    return files_of_model(given, digest_cache) if given in step.models or given.is_dir() else [given]


def files_of_model(given: Path, digest_cache: DigestCache) -> list[Path]:
    """A folder's files, a model with the files that lie beside it, or a script with the modules that do."""
    if given.is_dir():
        return files_under(given)
    if is_script(given):
        return script_imports(given, digest_cache).files
    if not (spec := source_format([given], digest_cache)):
        return [given]
    beside = (
        external_file(given, name)
        for name in digest_cache.fact(given, f"companions {_specs_version()}", spec.companions)
    )
    return [given, *(file for path in filter(None, beside) for file in (files_under(path) if is_dir(path) else [path]))]


def source_format(files: Sequence[Path], digest_cache: DigestCache) -> SourceSpec | None:
    """Returns the format of the first of a model's files that has one."""
    for file in filter(is_file, files):
        with suppress(OSError):  # the frontend's step will report this
            if name := digest_cache.fact(file, f"format {_specs_version()}", format_of):
                return SOURCES[name]
    return None


@cache
def _specs_version() -> int:
    """Changes when a spec does, so that what the old one recognized is not remembered."""
    return zlib.crc32(ascii([stamp(PACKAGE / "frontends" / name / "spec.py") for name in SOURCES]).encode())


def script_imports(script: Path, digest_cache: DigestCache) -> Imports:
    return imports_of(script, lambda file: digest_cache.fact(file, "imports", imported_names))
