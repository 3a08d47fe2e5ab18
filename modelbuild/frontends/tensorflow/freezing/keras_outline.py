"""A Keras model that cannot be loaded, as its configuration describes it. Nothing in the file is run."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from modelbuild.base.errors import ModelError
from modelbuild.frontends.outline import UnreadModel, parameters_in
from modelbuild.frontends.source import Declared
from modelbuild.frontends.tensorflow.freezing.keras_config import DAMAGE, UNZIPPED_FILES, hdf5, read_config


def unread_keras_model(source: Path, obstacle: ModelError) -> UnreadModel:
    """Raises the obstacle if the file is not whole."""
    try:
        suffix, _, text = read_config(source)
        config = json.loads(text)["config"]
        config = {"layers": config} if isinstance(config, list) else config  # an early Sequential
        layers = list(_layers(config))
        fed = {_name(layer): _declared(layer["config"]) for layer in _input_layers(config) or layers[:1]}
        made = {
            name: Declared(element="unknown") for name in _ends(config.get("output_layers", [_name(layers[-1]), 0, 0]))
        }
        inner = [(_name(layer), str(layer["class_name"])) for layer in layers if layer["class_name"] != "InputLayer"]
        return UnreadModel(fed, made, inner, _parameters(source, suffix), obstacle)
    except (*DAMAGE, ModelError):
        raise obstacle from None


def _layers(config: Any) -> Iterator[Any]:
    """Yields the layers, with those of a nested model in its place."""
    for layer in config["layers"]:
        yield from _layers(layer["config"]) if "layers" in layer["config"] else [layer]


def _input_layers(config: Any) -> list[Any]:
    return [layer for layer in config["layers"] if layer["class_name"] == "InputLayer"]


def _name(layer: Any) -> str:
    return str(layer["config"]["name"])


def _declared(settings: Any) -> Declared:
    dims = settings.get("batch_shape") or settings.get("batch_input_shape")
    element = settings.get("dtype")
    sizes = tuple(size if isinstance(size, int) else None for size in dims) if dims else None
    return Declared(sizes, element if isinstance(element, str) else "float32")


def _ends(references: Any) -> list[str]:
    """Returns the names in any nesting of `[layer, call, result]`. A dictionary's keys name its entries."""
    if isinstance(references, dict):
        return sorted(references)
    return references[:1] if isinstance(references[0], str) else [name for one in references for name in _ends(one)]


def _parameters(source: Path, suffix: str) -> int | None:
    """Counts the arrays in the weights file, but for the optimizer's and the metrics'."""
    counts = []

    def count(name: str, entry: Any) -> None:
        if hasattr(entry, "shape") and not name.startswith(("optimizer", "metrics", "_compile_metrics")):
            counts.append(parameters_in(entry.shape, entry.dtype.name))

    with ExitStack() as stack:
        weights: Any = source if suffix else source / UNZIPPED_FILES[-1]
        if suffix == ".keras":
            weights = stack.enter_context(stack.enter_context(zipfile.ZipFile(source)).open(UNZIPPED_FILES[-1]))
        try:
            stack.enter_context(hdf5(weights, "r")).visititems(count)
        except ModelError:  # h5py is not installed
            return None
    return sum(counts)
