"""Every file that a step reads: those it is given, those in its folders, and those that its models name."""

from pathlib import Path

from modelbuild.base.files import external_file, files_under
from modelbuild.base.scripts import Imports, imported_names, imports_of, is_script
from modelbuild.execution.digest_cache import DigestCache, is_dir
from modelbuild.plan.catalog import format_of
from modelbuild.plan.step import Step


def files_of(step: Step, given: Path, digest_cache: DigestCache) -> list[Path]:
    """The files that one of a step's inputs stands for. Some may not exist."""
    return files_of_model(given, digest_cache) if given in step.models or given.is_dir() else [given]


def files_of_model(given: Path, digest_cache: DigestCache) -> list[Path]:
    """A folder's files, a model with the files that lie beside it, or a script with the modules that do."""
    if given.is_dir():
        return files_under(given)
    if is_script(given):
        return script_imports(given, digest_cache).files
    if not (spec := format_of([given])):
        return [given]
    beside = (
        external_file(given, name) for name in digest_cache.fact(given, f"{spec.name} companions", spec.companions)
    )
    return [given, *(file for path in filter(None, beside) for file in (files_under(path) if is_dir(path) else [path]))]


def script_imports(script: Path, digest_cache: DigestCache) -> Imports:
    return imports_of(script, lambda file: digest_cache.fact(file, "imports", imported_names))
