"""Finding the source models in a folder, by their names."""

import os
from collections.abc import Iterator
from pathlib import Path

from modelbuild.execution.inputs import is_visible

_SUFFIXES = (".onnx", ".pb", ".pbtxt", ".h5", ".hdf5", ".keras")
_NOT_SOURCES = ("build", "node_modules", "site-packages")


def find_models(top: Path) -> Iterator[list[Path]]:
    """Each model's source files, or its folder, in a fixed order."""
    for parent, folders, names in os.walk(top):
        folder = Path(parent)
        if "saved_model.pb" in names or "saved_model.pbtxt" in names:
            folders.clear()
            yield [folder] if folder != top else [next(folder.glob("saved_model.pb*"))]
            continue
        if folder != top and {"config.json", "model.weights.h5"} <= set(names):  # a Keras model, saved unzipped
            folders.clear()
            yield [folder]
            continue
        folders[:] = sorted(name for name in folders if is_visible(name) and name not in _NOT_SOURCES)
        files = [folder / name for name in sorted(names) if is_visible(name)]
        yield from ([file] for file in files if file.suffix.lower() in _SUFFIXES and not _is_artifact(file))
        yield from _caffe_pairs(files)


def _is_artifact(file: Path) -> bool:
    return file.with_name(f"{file.name}.json").exists()


def _caffe_pairs(files: list[Path]) -> Iterator[list[Path]]:
    """Weights go with the prototxt of their own name, else the one for deployment, else the first."""
    definitions = [file for file in files if file.suffix.lower() == ".prototxt"]
    for weights in files:
        if definitions and weights.suffix.lower() == ".caffemodel":
            yield [min(definitions, key=lambda file: (file.stem != weights.stem, "deploy" not in file.stem)), weights]
