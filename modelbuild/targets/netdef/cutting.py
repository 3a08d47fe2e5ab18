"""A model cut short after each of its operators, to find the first wrong layer on a device."""

from collections.abc import Iterator
from pathlib import Path

from modelbuild import wire
from modelbuild.errors import ModelError
from modelbuild.targets.netdef import format
from modelbuild.targets.netdef.format import DataFormat, DataType, Message

_CONVERSIONS = ("Quantize", "Dequantize")


def cuts(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each operator's name, and a graph file that ends in it. All of them go with the model's own weight file."""
    container = format.read(wire.mapped(path))
    if len(container.nets) > 1:
        raise ModelError(f"{path}: it chains several nets, and only a single net can be cut")
    (whole,) = container.nets
    for count, operator in enumerate(whole.op, start=1):
        if operator.type not in _CONVERSIONS and operator.output_shape:
            net = format.NetDef()
            net.CopyFrom(whole)
            del net.op[count:], net.output_info[:]
            _export_results(net, net.op[-1])
            yield operator.name, format.write(net, container.version)


def _export_results(net: Message, operator: Message) -> None:
    arguments = format.arguments(operator)
    tag = arguments.get("data_format", DataFormat.NONE)
    kinds = list(operator.output_type) or [arguments.get("T", DataType.FLOAT)] * len(operator.output)
    for index, (name, shape, kind) in enumerate(zip(operator.output, operator.output_shape, kinds, strict=True)):
        if kind == DataType.UINT8:
            operator.output[index] = codes = f"{name}/codes"
            dequantize = net.op.add(name=f"{name}/Dequantize", type="Dequantize", input=[codes], output=[name])
            dequantize.output_type.append(DataType.FLOAT)
            dequantize.output_shape.append(shape)
            format.add_arguments(dequantize, {"T": DataType.UINT8, "data_format": tag})
        layout = DataFormat.NONE if len(shape.dims) != 4 else DataFormat.NHWC if tag == DataFormat.AUTO else tag
        outer = DataType.INT32 if kind == DataType.INT32 else DataType.FLOAT
        net.output_info.add(name=name, dims=shape.dims, data_type=outer, data_format=layout)
