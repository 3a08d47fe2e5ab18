"""A model cut short after each of its operators, to find the first wrong layer on a device."""

from collections.abc import Iterator
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.formats.mace import format
from modelbuild.formats.mace.format import DataFormat, DataType, Eltwise, Message
from modelbuild.formats.protobuf import wire
from modelbuild.targets.protocol import runs_of

_CONVERSIONS = ("Quantize", "Dequantize")
_TIMES_ONE = {"type": Eltwise.PROD, "scalar_input": 1.0, "scalar_input_index": 1}


def cuts(path: Path, most: int | None = None) -> Iterator[tuple[str, bytes]]:
    """Yields each operator's name, and a graph file that ends in it. All go with the model's own weight file."""
    container = format.read(wire.mapped(path))
    if len(container.nets) > 1:
        raise ModelError(f"{path}: the file chains {len(container.nets)} nets, and only a single net can be cut")
    (whole,) = container.nets
    ends = [index for index, op in enumerate(whole.op) if _can_end(op)]
    for run in runs_of(ends, most):
        net = format.NetDef()
        net.CopyFrom(whole)
        del net.op[run[-1] + 1 :], net.output_info[:]
        renamed = dict(pair for index in run for pair in _export_results(net, net.op[index], copied=len(run) > 1))
        for operator in net.op:
            operator.input[:] = [renamed.get(name, name) for name in operator.input]
        yield whole.op[run[-1]].name, format.write(net, container.version)


def _can_end(operator: Message) -> bool:
    is_condition = operator.type == "Cast" and DataType.UINT8 in operator.output_type  # no app can read bytes
    return operator.type not in _CONVERSIONS and not is_condition and bool(operator.output_shape)


def _export_results(net: Message, operator: Message, *, copied: bool) -> Iterator[tuple[str, str]]:
    """Makes an operator's results outputs. One that gives its name to a copy is yielded with its new name.

    MACE overwrites an output that another operator reads, so all but a lone output must be `copied`.
    """
    arguments = format.arguments(operator)
    tag = arguments.get("data_format", DataFormat.NONE)
    kinds = list(operator.output_type) or [arguments.get("T", DataType.FLOAT)] * len(operator.output)
    for index, (name, shape, kind) in enumerate(zip(operator.output, operator.output_shape, kinds, strict=True)):
        if copied or kind == DataType.UINT8:
            copier, settings = ("Dequantize", {}) if kind == DataType.UINT8 else ("Eltwise", _TIMES_ONE)
            operator.output[index] = inner = f"{name}/inner"
            copy = net.op.add(name=f"{name}/{copier}", type=copier, input=[inner], output=[name])
            copy.output_type.append(DataType.FLOAT if kind == DataType.UINT8 else kind)
            copy.output_shape.append(shape)
            format.add_arguments(copy, {"T": kind, "data_format": tag, **settings})
            yield name, inner
        layout = DataFormat.NONE if len(shape.dims) != 4 else DataFormat.NHWC if tag == DataFormat.AUTO else tag
        outer = DataType.INT32 if kind == DataType.INT32 else DataType.FLOAT
        net.output_info.add(name=name, dims=shape.dims, data_type=outer, data_format=layout)
