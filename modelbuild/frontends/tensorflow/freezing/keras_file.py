"""Keras files, loaded by the generation of Keras that wrote them and traced for inference."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError
from modelbuild.frontends.tensorflow.files import MESSAGES, Message
from modelbuild.frontends.tensorflow.freezing.keras_config import UNZIPPED_FILES, KerasFile, vet
from modelbuild.frontends.tensorflow.freezing.stored import StoredModel, import_extra, unused_name

_PURPOSE = "Reading a Keras file"


def load_keras_file(source: Path) -> StoredModel:
    """Loads the model of a `.keras` or `.h5` file, or of a folder that Keras 3 saved unzipped."""
    file = vet(source)
    tf = import_extra("tensorflow", _PURPOSE)
    # Keras 3 refuses many older files, and computes others differently: its hard_sigmoid has another slope.
    keras = import_extra("keras" if file.major_version >= 3 else "tf_keras", _PURPOSE)
    keras.backend.clear_session()  # or generated names would count on from the last model that this process read
    try:
        with warnings.catch_warnings(action="ignore"):
            return _trace(tf, keras, _load(keras, source, file, {"relu6": tf.nn.relu6}))
    except Exception as error:  # Keras raises whatever its layers happen to
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise ModelError(
            f"Keras cannot load it: {cause[:400]}\n"
            "If it has layers of its own, export it as a SavedModel from the program that defines them."
        ) from None


def _load(keras: Any, source: Path, file: KerasFile, known_objects: dict[str, Any]) -> Any:
    """Loads a copy, since Keras goes by a file's suffix, counts a folder's files, and needs a path in UTF-8."""
    with tempfile.TemporaryDirectory() as scratch:
        shown = Path(scratch, f"model{file.suffix}")
        if not file.suffix:
            shown.mkdir()
            for name in UNZIPPED_FILES:
                shutil.copyfile(source / name, shown / name)
        else:
            shutil.copyfile(source, shown)
        return keras.models.load_model(str(shown), custom_objects=known_objects, compile=False, safe_mode=True)


def _trace(tf: Any, keras: Any, model: Any) -> StoredModel:
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    input_keys = _keys(structure, model.inputs)

    def infer(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, tensors), training=False)

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in model.inputs]
    function = tf.function(infer, autograph=False).get_concrete_function(*specs)
    output_keys = _keys(function.structured_outputs, model.outputs)
    return StoredModel(
        MESSAGES["GraphDef"].FromString(function.graph.as_graph_def().SerializeToString()),
        _captured_values(function.graph),
        inputs={key: _tensor_info(tensor) for key, tensor in zip(input_keys, function.inputs, strict=False)},
        outputs={key: _tensor_info(tensor) for key, tensor in zip(output_keys, function.outputs, strict=True)},
    )


def _keys(structure: Any, tensors: list[Any]) -> list[str]:
    """Returns a dictionary's keys, else the layers' names, numbered where one layer gives several tensors."""
    if isinstance(structure, Mapping) and len(structure) == len(tensors):
        return sorted(structure)
    keys: list[str] = []
    for tensor in tensors:
        keys.append(unused_name(tensor._keras_history[0].name, keys))
    return keys


def _captured_values(graph: Any) -> Arrays:
    variables = {id(variable.handle): variable for variable in graph.variables}
    return {inner.op.name: np.asarray(variables.get(id(outer), outer).numpy()) for outer, inner in graph.captures}


def _tensor_info(tensor: Any) -> Message:
    info = MESSAGES["TensorInfo"](name=tensor.name, dtype=tensor.dtype.as_datatype_enum)
    info.tensor_shape.ParseFromString(tensor.shape.as_proto().SerializeToString())
    return info
