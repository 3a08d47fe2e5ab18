"""A stored model as one GraphDef that holds its weights, is named by its signature, and has the same bytes each time.

A variable becomes a Const. What read the variable is left in place, and the frontend takes it for an Identity.
"""

from collections.abc import Iterable, Iterator

from modelbuild.base.arrays import Array
from modelbuild.frontends.tensorflow.attributes import encode_tensor
from modelbuild.frontends.tensorflow.files import MESSAGES, Message
from modelbuild.frontends.tensorflow.freezing.stored import StoredModel, unused_name
from modelbuild.frontends.tensorflow.nodes import TensorName


def freeze(model: StoredModel) -> Message:
    """Returns the frozen GraphDef. Its placeholders are the signature's inputs, and its last nodes the outputs."""
    kept = _needed_definitions(model)
    keys = {*model.inputs, *model.named_outputs()}
    taken = keys | {definition.name for definition in kept}
    names = {node.name: unused_name(node.name, taken) if node.name in keys else node.name for node in kept}
    fed = {TensorName.parse(info.name): key for key, info in model.inputs.items()}

    def renamed(reference: str) -> str:
        control, tensor = "^" * reference.startswith("^"), TensorName.parse(reference.removeprefix("^"))
        return control + (fed.get(tensor) or str(tensor._replace(node=names.get(tensor.node, tensor.node))))

    graph = MESSAGES["GraphDef"](versions={"producer": model.graph.versions.producer})
    for key, info in model.inputs.items():
        _add_placeholder(graph, key, info)
    for definition in kept:
        name = names[definition.name]
        if definition.name in model.variables:
            _add_constant(graph, name, model.variables[definition.name])
        else:
            graph.node.add(name=name, op=definition.op, input=map(renamed, definition.input), attr=definition.attr)
    for key, info in model.named_outputs().items():
        graph.node.add(name=key, op="Identity", input=[renamed(info.name)]).attr.add(key="T").value.type = info.dtype
    _add_functions(graph, model.graph.library)
    graph.DiscardUnknownFields()
    return graph


def _needed_definitions(model: StoredModel) -> list[Message]:
    definitions = {definition.name: definition for definition in model.graph.node}
    fed = {TensorName.parse(info.name) for info in model.inputs.values()}
    needed, pending = set(), [info.name for info in model.outputs.values()]
    while pending:
        tensor = TensorName.parse(pending.pop().removeprefix("^"))
        if tensor not in fed and tensor.node in definitions and tensor.node not in needed:
            needed.add(tensor.node)
            pending += definitions[tensor.node].input
    return [definition for name, definition in definitions.items() if name in needed]


def _add_placeholder(graph: Message, name: str, info: Message) -> None:
    node = graph.node.add(name=name, op="Placeholder")
    node.attr.add(key="dtype").value.type = info.dtype
    node.attr.add(key="shape").value.shape.CopyFrom(info.tensor_shape)


def _add_constant(graph: Message, name: str, array: Array) -> None:
    node = graph.node.add(name=name, op="Const")
    tensor = node.attr.add(key="value").value.tensor
    encode_tensor(array, tensor)
    node.attr.add(key="dtype").value.type = tensor.dtype


def _add_functions(graph: Message, library: Message) -> None:
    """Copies the called functions and numbers them anew, since TensorFlow's numbers depend on its process."""
    functions = {function.signature.name: function for function in library.function}
    names: dict[str, str] = {}
    bodies = [graph.node]

    def copied(name: str) -> str:
        if name in functions and name not in names:
            function = graph.library.function.add()
            function.CopyFrom(functions[name])
            function.signature.name = names[name] = f"function_{len(names)}"
            for index, parameter in enumerate(function.signature.input_arg):
                if "___redundant_placeholder" in parameter.name:  # never read, and named after its function
                    parameter.name = f"unread_{index}"
            _sort_map(function.ret)
            _sort_map(function.control_ret)
            function.signature.control_output.sort()
            bodies.append(function.node_def)
        return names.get(name, name)

    for body in bodies:  # grows as functions are found
        for definition in body:
            _canonicalize(definition)
            definition.op = copied(definition.op)
            for callee in _callees(definition.attr):
                callee.name = copied(callee.name)


def _canonicalize(definition: Message) -> None:
    """Drops what tells of the process that made the node, and orders what TensorFlow leaves to chance."""
    definition.ClearField("device")
    for index in reversed(range(len(definition.attr))):
        if definition.attr[index].key.startswith("_") or definition.attr[index].key == "config_proto":
            del definition.attr[index]
    _sort_map(definition.attr)
    definition.input.sort(key=lambda name: name if name.startswith("^") else "")


def _sort_map(entries: Message) -> None:
    entries.sort(key=lambda entry: entry.key)


def _callees(attributes: Iterable[Message]) -> Iterator[Message]:
    for entry in attributes:
        if entry.value.HasField("func"):
            yield entry.value.func
        yield from entry.value.list.func
