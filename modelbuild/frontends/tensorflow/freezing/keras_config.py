"""A Keras file's configuration, read and vetted before any Keras sees it.

Keras would unmarshal a Lambda layer's bytecode, import the modules that a file names, and call any TensorFlow
function that an operator layer names. None of that may happen to someone who only builds a model.
"""

import builtins
import json
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelbuild.base.errors import Fault, ModelError, unsupported
from modelbuild.frontends.tensorflow.freezing.stored import REACHES_OUTSIDE, import_extra

UNZIPPED_FILES = ("config.json", "metadata.json", "model.weights.h5")  # what `model.save(zipped=False)` writes

_HOLDS_CODE = {"ClassMethod", "FlaxLayer", "JaxLayer", "Lambda", "TFSMLayer", "TorchModuleWrapper", "__lambda__"}
_OPENS_FILES = {"IndexLookup", "IntegerLookup", "StringLookup", "TextVectorization"}
_KERAS_MODULE = re.compile(
    r"builtins|(tf_|tensorflow\.(python\.)?)?keras"
    r"(\.src)?(\.(activations|applications|backend|constraints|dtype_policies|engine|initializers|layers|legacy"
    r"|mixed_precision|models|ops|quantizers|regularizers)(\.\w+)*)?"
)
_PURE_FUNCTION = re.compile(
    r"(compat\.v[12]\.)?((__operators__|image|linalg|math|nn|quantization|signal)\.\w+|reduce_\w+|batch_to_space\w*"
    r"|space_to_batch\w*|broadcast_to|cast|clip_by_value|concat|convert_to_tensor|depth_to_space|einsum|expand_dims"
    r"|fill|gather|gather_nd|identity|norm|one_hot|ones|ones_like|pad|range|realdiv|repeat|reshape|reverse|roll|shape"
    r"|size|slice|space_to_depth|split|squeeze|stack|stop_gradient|strided_slice|tensordot|tile|transpose|unstack"
    r"|where|zeros|zeros_like)"
)


@dataclass(frozen=True)
class KerasFile:
    """Holds what must be known of a file to choose its loader."""

    suffix: str  # by which Keras knows its form: .keras, .h5, or none for a folder
    major_version: int


def vet(source: Path) -> KerasFile:
    """Refuses a file that holds code, with every layer that does."""
    suffix = "" if source.is_dir() else ".keras" if zipfile.is_zipfile(source) else ".h5"
    try:
        version, text = {"": _read_members, ".keras": _read_archive, ".h5": _read_hdf5}[suffix](source)
        config = json.loads(text)
        config.pop("compile_config", None)  # losses and optimizers are never loaded
        faults = list(_faults(config, "the model"))
        file = KerasFile(suffix, int(version.partition(".")[0]))
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile) as error:
        raise ModelError(f"the file is not a whole Keras model ({error}). Save it again with `model.save`.") from None
    if faults:
        raise unsupported(
            "loading it would run code that it stores or names",
            faults,
            "In the program that defines these layers, export the model as a SavedModel, and give that folder.",
        )
    return file


def _read_archive(source: Path) -> tuple[str, bytes]:
    with zipfile.ZipFile(source) as archive:
        return _read_members(zipfile.Path(archive))


def _read_members(folder: Path | zipfile.Path) -> tuple[str, bytes]:
    return json.loads((folder / "metadata.json").read_bytes())["keras_version"], (folder / "config.json").read_bytes()


def _read_hdf5(source: Path) -> tuple[str, str | bytes]:
    h5py = import_extra("h5py", "Reading a Keras file")
    with h5py.File(source, "r") as file:
        if "model_config" not in file.attrs:
            raise ModelError("the file holds weights but no model. Save it with `model.save`, not `save_weights`.")
        version = file.attrs.get("keras_version", "2")
        return version.decode() if isinstance(version, bytes) else version, file.attrs["model_config"]


def _faults(item: Any, layer: str) -> Iterator[Fault]:
    if isinstance(item, list):
        for element in item:
            yield from _faults(element, layer)
    elif isinstance(item, dict):
        settings = item["config"] if isinstance(item.get("config"), dict) else {}
        layer = str(settings.get("name", layer))
        if reason := _objection(item, settings):
            yield Fault(layer, str(item.get("class_name")), reason)
        else:
            yield from _faults(list(item.values()), layer)


def _objection(item: dict[str, Any], settings: dict[str, Any]) -> str | None:
    """Returns why one serialized object must not be loaded. Keras looks it up under either of two names."""
    kinds, module = {str(item.get("class_name")), str(item.get("registered_name"))}, item.get("module")
    if kinds & _HOLDS_CODE:
        return "the layer holds Python code"
    if kinds & _OPENS_FILES:
        return "the layer needs a lookup table"
    if module and not _KERAS_MODULE.fullmatch(module):
        return f"the layer is defined in the module {module!r}, which is not part of Keras' layers"
    if "function" in kinds and not _is_keras_function(module, {str(item.get("config")), *kinds} - {"None"}):
        return f"the layer calls {item.get('config')!r}, which is not one of Keras' activations"
    if kinds & {"TFOpLambda", "SlicingOpLambda"} and not _PURE_FUNCTION.fullmatch(settings["function"]):
        return f"the layer calls tf.{settings['function']}, which is not known to be plain arithmetic"
    if "TensorFlowOpLayer" in kinds and REACHES_OUTSIDE.search(operator := settings["node_def"]["op"]):
        return f"the layer runs {operator}, which reaches outside the graph"
    return None


def _is_keras_function(module: str | None, names: set[str]) -> bool:
    """Returns whether a function is an activation. Keras files those under "builtins", and falls back on Python's."""
    is_python = any(hasattr(builtins, name) for name in names)
    return not is_python and (module in (None, "builtins") or "activations" in str(module))
