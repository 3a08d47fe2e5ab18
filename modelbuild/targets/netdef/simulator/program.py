"""A NetDef file as a whole: its nets in a chain, what an app exchanges with them, and what they cost."""

import math
from collections.abc import Iterator, Mapping, Sequence

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import listing, require
from modelbuild.formats.mace.format import DTYPES, Container, DataType, Message
from modelbuild.runtime.program import Operation, TensorInfo
from modelbuild.targets.netdef import cost
from modelbuild.targets.netdef.simulator import execution, loading
from modelbuild.targets.netdef.simulator.context import KernelContext, permuted
from modelbuild.targets.netdef.simulator.loading import LoadedNet


class NetDefProgram:
    memories: Sequence[tuple[TensorInfo, TensorInfo]] = ()  # the format cannot mark state

    def __init__(self, container: Container, weight_file: memoryview) -> None:
        has_weights = any(net.tensors for net in container.nets)
        require(has_weights or not len(weight_file), "a net without weights needs an empty weight file")
        self._version = container.version
        self._nets = [loading.load(net, container.version, weight_file) for net in container.nets]
        self.inputs = _tensors(container.inputs, [info for net in container.nets for info in net.input_info])
        self.outputs = _tensors(container.outputs, [info for net in container.nets for info in net.output_info])

    @property
    def description(self) -> str:
        net = self._nets[0]
        half = net.definition.data_type == DataType.HALF
        container = "NetDef" if self._version == "1.0" else "MultiNetDef"
        precision = "uint8" if net.quantized else "fp16" if half else "fp32"
        return f"MACE {container}, {'GPU' if net.for_gpu else 'CPU'}, {precision} weights"

    def operations(self) -> Sequence[Operation]:
        return [operation for net in self._nets for operation in _operations(net)]

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        known = self._checked(feeds)
        for net in self._nets:
            known |= _run(net, known)
        return {tensor.name: known[tensor.name] for tensor in self.outputs}

    def trace(self, feeds: Mapping[str, Array]) -> Arrays:
        known = self._checked(feeds)
        traced: Arrays = {}
        for net in self._nets:
            traced |= execution.trace(net, _feeds(net, known))
            if net is not self._nets[-1]:
                known |= _run(net, known)
        return traced

    def _checked(self, feeds: Mapping[str, Array]) -> Arrays:
        names = [tensor.name for tensor in self.inputs]
        require(set(feeds) == set(names), f"the inputs given are {listing(feeds)}, expected {listing(names)}")
        for tensor in self.inputs:
            shape = feeds[tensor.name].shape
            require(shape == tensor.shape, f"{tensor.name!r} has shape {list(shape)}, expected {list(tensor.shape)}")
        return {tensor.name: feeds[tensor.name].astype(tensor.dtype, copy=False) for tensor in self.inputs}


def _tensors(names: Sequence[str], infos: Sequence[Message]) -> Sequence[TensorInfo]:
    declared = {info.name: TensorInfo(info.name, tuple(info.dims), DTYPES[info.data_type].name) for info in infos}
    require(set(names) <= set(declared), f"no net declares all of {listing(names)}")
    return [declared[name] for name in names]


def _feeds(net: LoadedNet, known: Arrays) -> Arrays:
    """Returns a net's inputs, from the app or from the nets before it."""
    names = [info.name for info in net.definition.input_info]
    require(set(names) <= set(known), f"nothing feeds all of {listing(names)}")
    return {name: known[name] for name in names}


def _run(net: LoadedNet, known: Arrays) -> Arrays:
    outputs = execution.run(net, _feeds(net, known))
    return outputs | {info.alias: outputs[info.name] for info in net.definition.output_info if info.alias}


def _operations(net: LoadedNet) -> Iterator[Operation]:
    uncounted = dict(net.constants)  # a shared weight counts for its first consumer
    costed = not net.for_gpu and not net.quantized and all(op.declared_shapes for op in net.ops)
    transposed: set[str] = set()
    for op in net.ops:
        operator = op.definition
        shapes = op.declared_shapes or [()] * len(operator.output)
        types = [DTYPES.get(kind, DTYPES[DataType.FLOAT]) for kind in op.output_types]
        names = ["float32" if dtype.kind == "f" and not op.on_gpu else dtype.name for dtype in types]
        weights = [uncounted.pop(name) for name in operator.input if name in uncounted]
        yield Operation(
            operator.name,
            operator.type,
            tuple(operator.input),
            tuple(map(TensorInfo, operator.output, shapes, names)),
            macs=_macs(op, [(net.slots.get(name) or net.constants[name]).shape for name in operator.input], shapes[0]),
            weight_bytes=sum(weight.nbytes for weight in weights),
            falls_back=net.for_gpu and not op.on_gpu,
            cost=_cost(net, op, transposed) if costed else 0,
            cost_unit=cost.UNIT if costed else "",
            widening_bytes=sum(weight.nbytes for weight in weights if weight.dtype == "float16" and not op.on_gpu),
        )


def _cost(net: LoadedNet, op: KernelContext, transposed: set[str]) -> int:
    """Estimates an operator, with each Transpose that MACE inserts before it and has not yet `transposed`."""
    inputs, calls = [], []
    for position, name in enumerate(op.definition.input):
        shape, order = (net.slots.get(name) or net.constants[name]).shape, net.input_order(op, position)
        inputs.append(permuted(shape, order) if order else shape)
        if order and name in net.slots and name not in transposed:
            transposed.add(name)
            calls.append(cost.Call("Transpose", [shape], inputs[-1:], {}))
    calls.append(cost.Call(op.type, inputs, [net.slots[name].shape for name in op.definition.output], op.arguments))
    with loading.blaming(op.definition):
        return sum(map(cost.instructions, calls))


def _macs(op: KernelContext, inputs: Sequence[Shape], output: Shape) -> int:
    if len(inputs) < 2 or not inputs[0] or not inputs[1] or not output:
        return 0
    results, weights = math.prod(output), math.prod(inputs[1])
    if op.type in ("Conv2D", "FullyConnected"):
        return results * weights // inputs[1][0]
    if op.type == "DepthwiseConv2d":
        return results * math.prod(inputs[1][:2] if op.data_type == DataType.UINT8 else inputs[1][2:])
    if op.type in ("Deconv2D", "DepthwiseDeconv2d"):
        return math.prod(inputs[0]) * weights // inputs[1][1]
    if op.type == "DynamicLSTM":
        return math.prod(output[:-1]) * sum(map(math.prod, inputs[3:6:2]))
    return results * inputs[0][-2 if op.integer("transpose_a") else -1] if op.type == "MatMul" else 0
