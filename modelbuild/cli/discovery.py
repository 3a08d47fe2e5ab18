"""Finding the source models in a folder, by their names."""

from collections.abc import Iterator
from pathlib import Path

from modelbuild.base.files import is_visible
from modelbuild.plan.catalog import SOURCES

_NOT_SOURCES = ("build", "node_modules", "site-packages")


def find_models(top: Path) -> Iterator[list[Path]]:
    """Yields each model's source files, or its folder, in a fixed order."""
    for sources in _models_under(top):
        # The top folder also holds the build, so a model that is that folder goes by its graph's file.
        yield from ([file] for file in _by_suffix(top)[-1:]) if sources == [top] else [sources]


def _models_under(folder: Path) -> Iterator[list[Path]]:
    others = [sources for spec in SOURCES.values() for sources in spec.find_others(folder)]
    if [folder] in others:
        yield [folder]
        return
    yield from ([file] for file in _by_suffix(folder))
    yield from others
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and not inner.is_symlink() and is_visible(inner.name) and inner.name not in _NOT_SOURCES:
            yield from _models_under(inner)


def _by_suffix(folder: Path) -> list[Path]:
    """A file with a manifest beside it is an artifact."""
    suffixes = {suffix for spec in SOURCES.values() for suffix in spec.suffixes}
    named = (file for file in folder.iterdir() if is_visible(file.name) and file.suffix.lower() in suffixes)
    return sorted(file for file in named if not file.is_dir() and not file.with_name(f"{file.name}.json").exists())
