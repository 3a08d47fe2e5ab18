"""A core graph from a file that `writing` wrote."""

from pathlib import Path

import numpy as np

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.formats.onnx import container
from modelbuild.formats.onnx.elements import numpy_type
from modelbuild.formats.onnx.messages import TensorProto
from modelbuild.formats.protobuf import wire
from modelbuild.graph.files import notes
from modelbuild.graph.structure import Graph


def read_graph(path: Path) -> Graph:
    try:
        model, payloads = container.split(wire.mapped(path))
        stored = {tensor.name: _array(tensor, payloads.get(i)) for i, tensor in enumerate(model.graph.initializer)}
        return notes.graph_of({entry.key: entry.value for entry in model.metadata_props}[notes.KEY], stored)
    except (wire.WireError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is not a graph that this modelbuild wrote. Remove it and build again.") from error


def _array(tensor: TensorProto, payload: memoryview | None) -> Array:
    return np.ndarray(tensor.dims[:], numpy_type(tensor.data_type), tensor.raw_data if payload is None else payload)
