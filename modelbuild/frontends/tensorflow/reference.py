"""Expected outputs from TensorFlow itself, running the user's own graph, SavedModel or Keras file."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import Fault, ModelError, unsupported
from modelbuild.frontends.source import Subgraph, stand_in
from modelbuild.frontends.tensorflow.attributes import decode_attribute, type_code
from modelbuild.frontends.tensorflow.files import MESSAGES, Message, read_graph
from modelbuild.frontends.tensorflow.freezing.frozen import freeze
from modelbuild.frontends.tensorflow.freezing.stored import REACHES_OUTSIDE, StoredModel, import_extra
from modelbuild.frontends.tensorflow.nodes import PLACEHOLDERS, Library, NodeDef, TensorName, element_type
from modelbuild.frontends.tensorflow.preparation import is_stored_model, load
from modelbuild.frontends.tensorflow.widening import widen


class Reference:
    """Runs the part of a model between some inputs and outputs, which may be any of its tensors."""

    def __init__(self, subgraph: Subgraph) -> None:
        (source,), inputs, outputs, _, signature = subgraph
        self._tf = tf = import_extra("tensorflow", "Running a TensorFlow model")
        self.description = f"TensorFlow {tf.__version__}"
        model = load(source, signature) if is_stored_model(source) else StoredModel(read_graph(source), {}, {}, {})
        graph = _cut(model, inputs, outputs)
        _refuse_outside_effects(graph)
        _disarm_assertions(graph)
        self._feeds = {name: f"{node.name}:0" for name, node in zip(inputs, graph.node, strict=False)}
        ends = [TensorName.parse(node.input[0]) for node in graph.node[-len(outputs) :]]
        self._fetches = {name: f"{end.node}:{end.port}" for name, end in zip(outputs, ends, strict=True)}
        del graph.node[-len(outputs) :]  # an inner tensor's type is only a guess, which TensorFlow would hold them to
        variables, was_narrow = widen(graph, model.variables)
        self.description += ", widened to float32" * was_narrow
        try:
            self._session, weights = _open_session(tf, graph, variables)
            self._fixed = weights | _stand_ins(graph.node[len(inputs) :], variables)
        except (ValueError, tf.errors.OpError) as error:
            raise ModelError(f"TensorFlow cannot load it: {_cause(error)}") from None

    def run(self, feeds: Arrays) -> Arrays:
        """Returns the outputs for one value of each input."""
        fed = self._fixed | {self._feeds[name]: value for name, value in feeds.items()}
        try:
            return {name: np.asarray(value) for name, value in self._session.run(self._fetches, fed).items()}
        except (ValueError, self._tf.errors.OpError) as error:
            raise ModelError(f"TensorFlow cannot run it: {_cause(error)}") from None


def _cut(model: StoredModel, inputs: Sequence[str], outputs: Sequence[str]) -> Message:
    """Returns only the nodes between the tensors, so that TensorFlow need not know any operator beyond them.

    As in any frozen graph, the first nodes are the inputs and the last are Identity nodes that read the outputs.
    """
    feeds, fetches = [model.tensor(name) for name in inputs], [model.tensor(name) for name in outputs]
    nodes = Library(model.graph).inline(model.graph.node)
    visible = {definition.name for definition in model.graph.node}
    is_inside_call = any(tensor.node not in visible for tensor in (*feeds, *fetches))
    graph = _graph_of(nodes.values(), model.graph) if is_inside_call else model.graph

    def ports(role: str, tensors: list[TensorName]) -> dict[str, Message]:
        return {f"reference/{role}_{index}": _tensor_info(nodes, tensor) for index, tensor in enumerate(tensors)}

    return freeze(StoredModel(graph, {}, ports("input", feeds), ports("output", fetches)))


def _tensor_info(nodes: dict[str, NodeDef], tensor: TensorName) -> Message:
    if tensor.node not in nodes:
        raise ModelError(f"TensorFlow finds no tensor {str(tensor)!r} in it.")
    dtype = type_code(element_type(nodes[tensor.node], tensor.port))
    return MESSAGES["TensorInfo"](name=str(tensor), dtype=dtype, tensor_shape={"unknown_rank": True})


def _graph_of(nodes: Iterable[NodeDef], original: Message) -> Message:
    graph = MESSAGES["GraphDef"](library=original.library, versions=original.versions)
    for node in nodes:
        inputs = [*map(str, node.inputs), *(f"^{control}" for control in node.controls)]
        attributes = [{"key": key, "value": value} for key, value in node.attributes.items()]
        graph.node.add(name=node.name, op=node.operator, input=inputs, attr=attributes)
    return graph


def _definitions(graph: Message) -> list[Message]:
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def _refuse_outside_effects(graph: Message) -> None:
    """Refuses nodes that reach outside the graph. TensorFlow runs even those that the frontend passes over."""
    reaching = [node for node in _definitions(graph) if REACHES_OUTSIDE.search(node.op)]
    if faults := [Fault(node.name, node.op, "the node reaches outside the graph") for node in reaching]:
        raise unsupported("the model is not safe to run in TensorFlow", faults, "Export the model without these nodes.")


def _disarm_assertions(graph: Message) -> None:
    """Turns assertions off. No target stops on one, and random inputs or stand-ins may well make it fail."""
    for node in _definitions(graph):
        if node.op == "Assert":
            node.op = "NoOp"
            node.input[:] = [name for name in node.input if name.startswith("^")]
            node.ClearField("attr")


def _stand_ins(definitions: Iterable[Message], variables: Arrays) -> Arrays:
    """Returns values for the unfed placeholders. TensorFlow wants one even for a node that will not run."""
    feeds = {}
    for node in definitions:
        if node.op in PLACEHOLDERS and node.name not in variables and not _is_handle(node):
            attributes = {entry.key: decode_attribute(entry.value) for entry in node.attr}
            value = stand_in(size or 1 for size in attributes.get("shape") or ())
            is_text = attributes.get("dtype") == "string"
            feeds[f"{node.name}:0"] = value.astype(bytes) if is_text else value
    return feeds


def _open_session(tf: Any, graph: Message, variables: Arrays) -> tuple[Any, Arrays]:
    """Returns a session whose resource variables are set, and the values to feed for the other kinds."""
    held = {node.name: node for node in graph.node if node.name in variables}
    resources = {name for name, node in held.items() if node.op == "VarHandleOp" or _is_handle(node)}
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.cpu_layout_conversion = "NCHW_TO_NHWC"  # few CPU kernels take NCHW
    config.graph_options.rewrite_options.remapping = "OFF"  # its fused kernels lack grouped convolutions
    with tf.Graph().as_default():
        fresh = {name: tf.Variable(variables[name]) for name in resources}
        handles = {f"{name}:0": variable.handle for name, variable in fresh.items()}
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph.SerializeToString()), handles, name="")
        session = tf.compat.v1.Session(config=config)
    session.run([variable.initializer for variable in fresh.values()])
    return session, {f"{name}:0": variables[name] for name in held.keys() - resources}


def _is_handle(definition: Message) -> bool:
    return any(entry.key == "dtype" and entry.value.type == type_code("resource") for entry in definition.attr)


def _cause(error: Exception) -> str:
    """Returns TensorFlow's message, without the Python stack that it appends."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    plain = [line for line in lines if not line.startswith(("File ", "Detected at", "Graph execution", "Node:"))]
    return plain[0][:400] if plain else type(error).__name__
