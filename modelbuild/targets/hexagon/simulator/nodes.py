"""The constants and nodes of a graph file, as MACE hands them to nnlib."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.base.errors import ModelError, require
from modelbuild.formats.mace import weights
from modelbuild.formats.mace.format import DTYPES, DataType, Message
from modelbuild.targets.hexagon.nnlib import four_dimensional


class NodeInput(NamedTuple):
    node: int
    port: int = 0


@dataclass
class NnlibNode:
    id: int
    name: str
    type: str
    padding: int
    inputs: list[NodeInput]
    shapes: Sequence[Shape]  # what each port declares
    dtypes: Sequence[np.dtype[np.generic]]
    port_names: Sequence[str]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts the node's name on an error. NumPy's own errors mean operands that do not fit the operator."""
        try:
            yield
        except ModelError as error:
            raise ModelError(f"{self.type} {self.name!r}: {error}") from error
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"{self.type} {self.name!r}: the inputs do not fit the operator ({error})") from error


def read_constants(net: Message, data: memoryview) -> dict[NodeInput, Array]:
    """Returns constants as 4-D arrays. One that is only a shape, such as a stride, has elements of no size."""
    own = weights.share_of(net, data)
    constants = {}
    for tensor in net.tensors:
        if len(tensor.dims) > 4 or min(tensor.dims, default=1) < 1:
            raise ModelError(f"tensor {tensor.name!r} has dims {list(tensor.dims)}; nnlib takes up to four, none empty")
        only_a_shape = tensor.data_type == DataType.INT32 and not tensor.data_size
        shape = four_dimensional(tensor.dims)
        array = np.empty(shape, "V0") if only_a_shape else weights.view(tensor, own).reshape(shape)
        if NodeInput(tensor.node_id) in constants:
            raise ModelError(f"tensor {tensor.name!r} shares the id {tensor.node_id} with another")
        constants[NodeInput(tensor.node_id)] = array
    return constants


def read_nodes(net: Message, constants: Mapping[NodeInput, Array]) -> list[NnlibNode]:
    """Returns the nodes in running order, each reading only what comes before it."""
    nodes = []
    available = set(constants)
    for op in net.op:
        node = _node(op)
        with node.blamed():
            require(len(node.dtypes) == len(node.shapes), "each output needs a shape and a type that nnlib has")
            require(NodeInput(node.id) not in available, f"the id {node.id} is already taken")
            if missing := [edge for edge in node.inputs if edge not in available]:
                raise ModelError(f"no earlier node has port {missing[0].port} and the id {missing[0].node}")
        available.update(NodeInput(node.id, port) for port in range(len(node.shapes)))
        nodes.append(node)
    return nodes


def _node(op: Message) -> NnlibNode:
    name = op.name or f"node_{op.node_id}"
    return NnlibNode(
        id=op.node_id,
        name=name,
        type=op.type,
        padding=op.padding,
        inputs=[NodeInput(edge.node_id, edge.output_port) for edge in op.node_input],
        shapes=[four_dimensional(shape.dims) for shape in op.output_shape],
        dtypes=[DTYPES[code] for code in op.output_type[: len(op.output_shape)] if code in DTYPES],
        port_names=[*op.output, *(f"{name}:{port}" for port in range(len(op.output), len(op.output_shape)))],
    )
