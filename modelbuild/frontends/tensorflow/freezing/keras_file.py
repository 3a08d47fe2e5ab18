"""Keras files, loaded by the generation of Keras that wrote them and traced for inference."""

import tempfile
import warnings
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError
from modelbuild.frontends.tensorflow.files import MESSAGES, Message
from modelbuild.frontends.tensorflow.freezing.keras_config import KerasFile, vet
from modelbuild.frontends.tensorflow.freezing.keras_vetting import TENSORFLOW_ACTIVATIONS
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
            return _trace(tf, keras, _load(tf, keras, file))
    except Exception as error:  # Keras raises whatever its layers happen to
        innermost = str(error).rpartition("Exception encountered: ")[2]  # it follows each outer object's configuration
        cause = next(iter(innermost.strip().splitlines()), type(error).__name__)
        raise ModelError(
            f"Keras cannot load it: {cause[:400]}\n"
            "If it has layers of its own, export it as a SavedModel from the program that defines them."
        ) from None


def _load(tf: Any, keras: Any, file: KerasFile) -> Any:
    functions = {name: attrgetter(path)(tf) for name, path in TENSORFLOW_ACTIVATIONS.items()}
    functions["relu6"] = tf.nn.relu6  # as MobileNet's first releases name it
    with tempfile.TemporaryDirectory() as scratch:
        copy = file.copy_to(Path(scratch))
        model = keras.models.load_model(str(copy), custom_objects=functions, compile=False, safe_mode=True)
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.IntegerLookup):
            layer.lookup_table = _SortedTable(tf, layer.lookup_table)
        for generator in getattr(layer, "_seed_generators", ()):  # augmentations advance it even when they are off
            generator.next = lambda ordered=True: tf.zeros([2], tf.int64)
    return model


class _SortedTable:
    """Stands in for a hash table of integers, which no frozen graph can hold, and searches its sorted keys."""

    def __init__(self, tf: Any, table: Any) -> None:
        keys, values = (column.numpy() for column in table.export())
        order = np.argsort(keys)
        self._tf, self._keys, self._values, self._default = tf, keys[order], values[order], table._default_value.numpy()

    def lookup(self, x: Any) -> Any:
        tf = self._tf
        places = tf.reshape(tf.searchsorted(self._keys[None, :-1], tf.reshape(x, [1, -1])), tf.shape(x))
        return tf.where(tf.gather(self._keys, places) == x, tf.gather(self._values, places), self._default)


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
