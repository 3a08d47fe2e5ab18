"""MACE's graph file: its messages, its enumerations, its arguments and its two containers."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from itertools import repeat
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from modelbuild.base.errors import ModelError
from modelbuild.base.frozen import frozen
from modelbuild.formats.protobuf import schema, wire
from modelbuild.formats.protobuf.schema import Message as Message

Argument: TypeAlias = int | float | str | Sequence[int] | Sequence[float]

_MESSAGES = schema.messages(Path(__file__).with_name("netdef.proto"))
MultiNetDef, NetDef, OperatorDef = (_MESSAGES[name] for name in ("MultiNetDef", "NetDef", "OperatorDef"))

_FLOATS = (float, np.floating)
DEFAULT_NET = "default_graph"  # the name under which an app overrides the runtime


class DataType(IntEnum):
    FLOAT = 1
    UINT8 = 2
    HALF = 3
    INT32 = 4


class DataFormat(IntEnum):
    NONE = 0
    NHWC = 1
    NCHW = 2
    AUTO = 1000


class Runtime(IntEnum):
    CPU = 0
    GPU = 2
    HEXAGON = 3


class MemoryType(IntEnum):
    CPU_BUFFER = 0
    GPU_BUFFER = 1
    GPU_IMAGE = 2


class Framework(IntEnum):
    TENSORFLOW = 0
    CAFFE = 1
    ONNX = 2
    KERAS = 4
    PYTORCH = 5


class Padding(IntEnum):
    VALID = 0
    SAME = 1
    FULL = 2


class Pooling(IntEnum):
    AVERAGE = 1
    MAX = 2


class PadType(IntEnum):
    CONSTANT = 0
    REFLECT = 1
    SYMMETRIC = 2


class Reduce(IntEnum):
    MEAN = 0
    MIN = 1
    MAX = 2
    PROD = 3
    SUM = 4


class Coordinates(IntEnum):
    ASYMMETRIC = 0
    HALF_PIXEL = 1
    PYTORCH_HALF_PIXEL = 2


class Eltwise(IntEnum):
    SUM = 0
    SUB = 1
    PROD = 2
    DIV = 3
    MIN = 4
    MAX = 5
    NEG = 6
    ABS = 7
    SQR_DIFF = 8
    POW = 9
    EQUAL = 10
    FLOOR_DIV = 11
    CLIP = 12
    SIGN = 13
    NOT_EQUAL = 15


DTYPES: Mapping[int, np.dtype[Any]] = {
    DataType.FLOAT: np.dtype("<f4"),
    DataType.UINT8: np.dtype("u1"),
    DataType.HALF: np.dtype("<f2"),
    DataType.INT32: np.dtype("<i4"),
}
DATA_TYPES: Mapping[np.dtype[Any], DataType] = {dtype: DataType(code) for code, dtype in DTYPES.items()}


@frozen
class Container:
    """Holds the nets of a file, in running order, and the tensors that an app exchanges with them."""

    nets: Sequence[Message]
    inputs: Sequence[str]
    outputs: Sequence[str]
    version: str  # "1.0" for a bare NetDef, "1.1" for a MultiNetDef


def read(content: memoryview | bytes) -> Container:
    """Parses either container."""
    try:
        if _is_bare(memoryview(content)):
            net = NetDef.FromString(bytes(content))
            return Container([net], _names(net.input_info), _names(net.output_info), "1.0")
        multi = MultiNetDef.FromString(bytes(content))
    except (DecodeError, wire.WireError) as error:
        raise ModelError("the file is not a whole NetDef, so it is truncated or in another format") from error
    nets = sorted(multi.net_def, key=lambda net: net.infer_order)
    if not nets:
        raise ModelError("the file holds no net, expected at least one")
    inputs = list(multi.input_tensor) or _names(nets[0].input_info)
    outputs = list(multi.output_tensor) or _names(nets[-1].output_info)
    return Container(nets, inputs, outputs, "1.1")


def write(net: Message, version: str = "1.1") -> bytes:
    """Returns a graph file that holds one net, in the container that this version of MACE loads."""
    if version == "1.0":
        return bytes(net.SerializeToString())
    multi = MultiNetDef(net_def=[net], input_tensor=_names(net.input_info), output_tensor=_names(net.output_info))
    multi.net_def[0].name = DEFAULT_NET
    return bytes(multi.SerializeToString())


def add_arguments(owner: Message, arguments: Mapping[str, Argument]) -> None:
    """Gives a net or an operator arguments. MACE reads each from one field only, which the Python type picks."""
    add = owner.arg.add
    for name, value in arguments.items():
        if isinstance(value, (int, np.integer, np.bool_)):
            add(name=name, i=int(value))
        elif isinstance(value, _FLOATS):
            add(name=name, f=value)
        elif isinstance(value, str):
            add(name=name, s=value.encode())
        elif any(map(isinstance, value, repeat(_FLOATS))):
            add(name=name, floats=value)
        else:
            add(name=name, ints=value)


def arguments(owner: Message) -> dict[str, Argument]:
    """Returns the arguments of a net or an operator, each with the Python type of the field that holds it."""
    return {argument.name: _value(argument) for argument in owner.arg}


def _value(argument: Message) -> Argument:
    if argument.HasField("i"):
        return int(argument.i)
    if argument.HasField("f"):
        return float(argument.f)
    if argument.HasField("s"):
        return str(argument.s.decode(errors="replace"))
    return tuple(argument.ints or argument.floats)


def _is_bare(content: memoryview) -> bool:
    # Either container may parse as the other. Field 1 tells them apart: a NetDef's operators, or a version number.
    return any(field.number == 1 and field.kind == wire.LENGTH_DELIMITED for field in wire.fields(content))


def _names(infos: Iterable[Message]) -> list[str]:
    return [info.name for info in infos]
