"""A TensorFlow graph with its 16-bit floats widened to float32, in which every artifact computes.

Each bfloat16 operator rounds by up to 0.4%. Run as it is, a mixed-precision model would differ from a right artifact
by more than many faults do.
"""

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.frontends.tensorflow.attributes import decode_tensor, encode_tensor, type_code, type_name
from modelbuild.frontends.tensorflow.files import Message

_NARROW = ("float16", "bfloat16")
_FLOAT, _HALF = type_code("float32"), type_code("float16")


def widen(graph: Message, variables: Arrays) -> tuple[Arrays, bool]:
    """Widens the graph in place. Returns the widened variables, and whether the graph had any 16-bit floats."""
    found = _widen_body(graph.node, port="")
    for function in graph.library.function:
        found |= _widen_body(function.node_def, port=":y:0")
        for parameter in (*function.signature.input_arg, *function.signature.output_arg):
            parameter.type = _wide(parameter.type)
    return variables | {name: v.astype(np.float32) for name, v in variables.items() if v.dtype.name in _NARROW}, found


def _widen_body(nodes: Message, port: str) -> bool:
    """Widens nodes, but still rounds a weight cast to float16, as the frontend does. `port` names a Cast's result."""
    stored, found = _stored(nodes), False
    for node in list(nodes):
        attributes = {entry.key: entry.value for entry in node.attr}
        rounds = node.op == "Cast" and node.name in stored and attributes["DstT"].type == _HALF
        for value in attributes.values():
            found |= _widen_attribute(value)
        if rounds:
            rounded = nodes.add(name=f"{node.name}/float16", op="Cast", input=node.input)
            rounded.attr.add(key="SrcT").value.type = attributes["SrcT"].type
            rounded.attr.add(key="DstT").value.type = attributes["SrcT"].type = _HALF
            node.input[:] = [rounded.name + port]
    return found


def _stored(nodes: Message) -> set[str]:
    """Returns the names of the constants and variables, and of their copies and casts."""
    names: set[str] = set()
    for node in nodes:
        copies = node.op in ("Identity", "Cast") and node.input[0].partition(":")[0] in names
        if copies or node.op in ("Const", "ReadVariableOp", "VariableV2"):
            names.add(node.name)
    return names


def _widen_attribute(value: Message) -> bool:
    if type_name(value.type) in _NARROW:
        value.type = _FLOAT
    elif any(type_name(code) in _NARROW for code in value.list.type):
        value.list.type[:] = map(_wide, value.list.type)
    elif type_name(value.tensor.dtype) in _NARROW:
        numbers = decode_tensor(value.tensor).astype(np.float32)
        value.tensor.Clear()
        encode_tensor(numbers, value.tensor)
    else:
        return False
    return True


def _wide(code: int) -> int:
    return _FLOAT if type_name(code) in _NARROW else code
