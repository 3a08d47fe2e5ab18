"""A GraphDef as nodes by name, with its function calls inlined."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.base.limits import MAX_NESTING, MAX_NODES
from modelbuild.formats.protobuf.wire import require_text
from modelbuild.frontends.dataflow import reachable
from modelbuild.frontends.tensorflow.attributes import decode_attribute
from modelbuild.frontends.tensorflow.files import MESSAGES, Message

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")

_CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_TYPE_ATTRIBUTES = ("DstT", "out_type", "output_type", "dtype", "element_dtype", "Tout", "Tparams", "T", "Tidx")
_PREDICATES = {
    *("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"),
    *("LogicalAnd", "LogicalNot", "LogicalOr", "All", "Any"),
    *("ApproximateEqual", "IsFinite", "IsInf", "IsNan"),
}

# Inside a function, a tensor is written `node:argument:index`. These are the places of the later arguments.
_BATCH_NORM = {"batch_mean": 1, "batch_variance": 2, "reserve_space_1": 3, "reserve_space_2": 4, "reserve_space_3": 5}
_LSTM = {"cs": 1, "f": 2, "o": 3, "ci": 4, "co": 5, "h": 6}
_LATER_OUTPUTS = {
    "BlockLSTM": _LSTM,
    "CombinedNonMaxSuppression": {"nmsed_scores": 1, "nmsed_classes": 2, "valid_detections": 3},
    "FusedBatchNorm": _BATCH_NORM,
    "FusedBatchNormV2": _BATCH_NORM,
    "FusedBatchNormV3": _BATCH_NORM,
    "GRUBlockCell": {"u": 1, "c": 2, "h": 3},
    "ListDiff": {"idx": 1},
    "LSTMBlockCell": _LSTM,
    "MaxPoolWithArgmax": {"argmax": 1},
    "Merge": {"value_index": 1},
    "NonMaxSuppressionV4": {"valid_outputs": 1},
    "NonMaxSuppressionV5": {"selected_scores": 1, "valid_outputs": 2},
    "Switch": {"output_true": 1},
    "TensorArrayV3": {"flow": 1},
    "TopKV2": {"indices": 1},
    **{key: {"idx": 1, "count": 2} for key in ("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")},
}


class TensorName(NamedTuple):
    """Represents one output of a node."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: str) -> "TensorName":
        """Parses `node` or `node:port`."""
        node, colon, port = name.rpartition(":")
        return cls(node, int(port)) if colon and port.isdecimal() else cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}" if self.port else self.node


def in_model_scope(tensor: TensorName, names: Collection[str]) -> TensorName:
    """Returns the tensor, under the one outermost scope that has it if no node has its name as it stands.

    Keras 2 and MACE call a layer's tensor `dense/Softmax`, which a traced model holds as `sequential/dense/Softmax`.
    """
    if tensor.node in names or "/" not in tensor.node:
        return tensor
    scoped = [name for name in names if name.partition("/")[2] == tensor.node]
    return tensor._replace(node=scoped[0]) if len(scoped) == 1 else tensor


class NodeDef(NamedTuple):
    """Represents one operation. Its attributes stay AttrValue messages, since they hold most of a file's bytes."""

    name: str
    operator: str
    inputs: tuple[TensorName, ...]
    controls: tuple[str, ...]  # the nodes that must have run first
    attributes: Mapping[str, Message]

    def attribute(self, name: str, default: Any = None) -> Any:
        """Returns the value of one attribute."""
        return decode_attribute(self.attributes[name]) if name in self.attributes else default


@frozen
class FunctionBody:
    """Holds a function's nodes, apart from any caller."""

    nodes: dict[str, NodeDef]
    parameters: tuple[TensorName, ...]
    results: tuple[TensorName, ...]
    result_types: Message  # as an attribute
    effects: tuple[str, ...]  # the nodes that run whether or not a result needs them


class Library:
    """Holds the functions of a GraphDef."""

    def __init__(self, graph: Message) -> None:
        self._functions = {function.signature.name: function for function in graph.library.function}
        self._bodies: dict[str, FunctionBody] = {}
        self._open: list[str] = []

    def inline(self, definitions: Iterable[Message]) -> dict[str, NodeDef]:
        """Returns the nodes of a graph. A call becomes its function's nodes, named `call/node`, and an IdentityN."""
        return self._inline(_node(definition, TensorName.parse) for definition in definitions)

    def nodes(self) -> Iterator[NodeDef]:
        """Yields the nodes of every function, as the file has them."""
        return (_node(node, TensorName.parse) for function in self._functions.values() for node in function.node_def)

    def body(self, name: str) -> FunctionBody:
        """Returns a function, with its own calls inlined."""
        if name not in self._bodies:
            if name not in self._functions:
                raise ModelError(f"the graph calls the function {name!r}, which the file does not hold.")
            if name in self._open or len(self._open) >= MAX_NESTING:
                raise ModelError(f"the function {name!r} calls itself, or lies over {MAX_NESTING} calls deep.")
            self._open.append(name)
            try:
                self._bodies[name] = self._read_body(self._functions[name])
            finally:
                self._open.pop()
        return self._bodies[name]

    def _read_body(self, function: Message) -> FunctionBody:
        operators = {definition.name: definition.op for definition in function.node_def}

        def tensor(reference: str) -> TensorName:
            named, port = TensorName.parse(reference)
            node, _, argument = named.partition(":")
            return TensorName(node, port + self._first_port(operators.get(node, ""), argument))

        outputs = function.signature.output_arg
        returned = {entry.key: entry.value for entry in function.ret}
        require_text(*returned.values())
        return FunctionBody(
            self._inline(_node(definition, tensor) for definition in function.node_def),
            parameters=tuple(TensorName(argument.name) for argument in function.signature.input_arg),
            results=tuple(tensor(returned.get(argument.name, "")) for argument in outputs),
            result_types=MESSAGES["AttrValue"](list={"type": [output.type for output in outputs]}),
            effects=tuple(sorted(entry.value for entry in function.control_ret)),
        )

    def _first_port(self, operator: str, argument: str) -> int:
        if operator in self._functions:
            ports = {output.name: port for port, output in enumerate(self._functions[operator].signature.output_arg)}
            return ports.get(argument, 0)
        return _LATER_OUTPUTS.get(operator, {}).get(argument, 0)

    def _inline(self, written: Iterable[NodeDef]) -> dict[str, NodeDef]:
        nodes: dict[str, NodeDef] = {}
        for node in written:
            for part in self._expand(node):
                if nodes.setdefault(part.name, part) is not part:
                    raise ModelError(f"two nodes are named {part.name!r}, so the graph is damaged. Export it again.")
            if len(nodes) > MAX_NODES:
                raise ModelError(f"the graph has more than the limit of {MAX_NODES} nodes.")
        return nodes

    def _expand(self, node: NodeDef) -> Iterable[NodeDef]:
        if node.operator in _CALLS:
            return _instantiate(self.body(node.attribute("f")), node)
        if node.operator in self._functions:  # TensorFlow 1 calls a function by its name
            return _instantiate(self.body(node.operator), node)
        return (node,)


def _node(definition: Message, tensor: Callable[[str], TensorName]) -> NodeDef:
    # A slice copies a repeated field in one call, several times faster than iterating over it.
    name, operator, references = definition.name, definition.op, definition.input[:]
    # An attribute with a leading underscore is an annotation, which TensorFlow's kernels never see.
    attributes = {key: entry.value for entry in definition.attr[:] if (key := entry.key)[:1] != "_"}
    require_text(name, operator, *references, *attributes)
    inputs, controls = [], []
    for reference in references:
        if reference[:1] == "^":
            controls.append(reference[1:])
        else:
            inputs.append(tensor(reference))
    return NodeDef(name, operator, tuple(inputs), tuple(controls), attributes)


def _instantiate(body: FunctionBody, call: NodeDef) -> Iterator[NodeDef]:
    if len(call.inputs) != len(body.parameters):
        raise ModelError(f"{call.name!r} passes {len(call.inputs)} tensors to a function of {len(body.parameters)}.")
    arguments = dict(zip(body.parameters, call.inputs, strict=True))

    def outer(tensor: TensorName) -> TensorName:
        return arguments.get(tensor) or TensorName(f"{call.name}/{tensor.node}", tensor.port)

    def after(controls: Iterable[str]) -> tuple[str, ...]:
        return (*(outer(TensorName(name)).node for name in controls), *call.controls)

    for node in body.nodes.values():
        attributes = {name: call.attributes.get(value.placeholder, value) for name, value in node.attributes.items()}
        inputs = tuple(map(outer, node.inputs))
        yield NodeDef(f"{call.name}/{node.name}", node.operator, inputs, after(node.controls), attributes)
    results = tuple(map(outer, body.results))
    yield NodeDef(call.name, "IdentityN", results, after(body.effects), {"T": body.result_types})


def element_type(node: NodeDef, port: int) -> str:
    """Returns the type of a node's output, as its attributes tell it."""
    if node.operator in _PREDICATES:
        return "bool"
    types = next((node.attribute(name) for name in _TYPE_ATTRIBUTES if name in node.attributes), "float32")
    return str(types if isinstance(types, str) else dict(enumerate(types)).get(port, "float32"))


def ancestors(nodes: Mapping[str, NodeDef], roots: Iterable[str]) -> list[NodeDef]:
    """Returns the roots and all that must run before them, in file order."""

    def earlier(name: str) -> list[str]:
        return [*(tensor.node for tensor in nodes[name].inputs), *nodes[name].controls] if name in nodes else []

    reached = reachable(roots, earlier)
    return [node for name, node in nodes.items() if name in reached]
