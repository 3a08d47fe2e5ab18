"""Opening a source model in this process. A build's steps would hash the files, and write the weights out again."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from modelbuild.base.errors import ModelError, SignatureNeeded, UsageError
from modelbuild.frontends.opening import open_model
from modelbuild.frontends.source import SourceModel
from modelbuild.frontends.table import Readers
from modelbuild.plan.catalog import SOURCES, format_of, format_to_prepare
from modelbuild.spec.source import SourceSpec


def open_source(
    files: Sequence[Path], custom: Readers, signature: str | None, work: Path
) -> tuple[SourceModel, SourceSpec]:
    """Returns a model and its format. A model that must be prepared first is prepared into the folder `work`."""
    spec = format_to_prepare(files[0]) if len(files) == 1 else None
    if not (spec and spec.preparation):
        name = next(filter(None, map(format_of, filter(Path.is_file, files))), None)
        return open_model(name, files, custom, signature), SOURCES[name or ""]
    preparation = import_module(f"modelbuild.frontends.{spec.name}.preparation")
    prepared = work / f"model{spec.preparation.suffix}"
    try:
        preparation.prepare(files[0], prepared, signature)
    except (SignatureNeeded, UsageError):
        raise
    except ModelError as obstacle:
        return preparation.open_unprepared(files[0], signature, obstacle), spec
    return open_model(spec.name, [prepared], custom), spec
