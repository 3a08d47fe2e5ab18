"""Emitting a lowered, channels-last graph, from its inputs to the finished artifact."""

from collections import Counter
from collections.abc import Collection, Sequence

from modelbuild.base.arrays import dtype_name
from modelbuild.formats.mace.format import DTYPES, DataType
from modelbuild.graph import Graph, Node, Value
from modelbuild.runtime.manifest import Port
from modelbuild.targets.netdef.emitter import accuracy, activations, int32, kaldi, quantized  # noqa: F401 (kaldi adds to EMITTERS)
from modelbuild.targets.netdef.emitter.net import EMITTERS, NetBuilder
from modelbuild.targets.netdef.emitter.tensors import Buffer, BufferView, OperatorDef
from modelbuild.targets.netdef.emitter.writing import Writer
from modelbuild.targets.netdef.faster.choice import Chooser
from modelbuild.targets.netdef.spec import Options
from modelbuild.targets.protocol import EmittedModel, port_for

__all__ = ["EMITTERS", "assemble"]


def assemble(graph: Graph, options: Options) -> EmittedModel:
    net = NetBuilder(options)
    inputs = {value: net.input(value.dims or (1,), _outer_kind(value, options)).buffer for value in graph.feeds}
    tensors = {value: BufferView.of(buffer) for value, buffer in inputs.items()}
    if options.gpu:  # half-precision images would round large integers
        tensors |= {value: net.copied(x) for value, x in tensors.items() if not value.is_float}
    in_int32 = set() if options.gpu else int32.chosen_nodes(graph)
    on_cpu = accuracy.divisions_by_zero(graph) if options.gpu else set()
    chooser = Chooser(graph, options)
    for node in graph:
        _emit(net, chooser, node, tensors, in_int32=node in in_int32, on_cpu=node in on_cpu)
    outputs = _outputs(net, graph, tensors)
    operators = activations.joined(_needed(net.operators, outputs.values()), outputs.values())
    writer = Writer(options, *({value.label: buffer for value, buffer in ends.items()} for ends in (inputs, outputs)))
    files = writer.files(operators)

    def port(value: Value, buffer: Buffer) -> Port:
        kind = DataType.FLOAT if buffer.params else buffer.kind
        return port_for(value, writer.names[buffer], buffer.dims, dtype_name(DTYPES[kind]))

    results = [buffer for operator in operators for buffer in operator.outputs]
    return EmittedModel(
        files,
        inputs=[port(*entry) for entry in inputs.items()],
        outputs=[port(*entry) for entry in outputs.items()],
        layers=[port(buffer.value, buffer) for buffer in results if buffer.value],
        state=graph.state,
    )


def _outer_kind(value: Value, options: Options) -> DataType:
    # A GPU net aborts on an int32 input.
    return DataType.FLOAT if value.is_float or options.gpu else DataType.INT32


def _emit(
    net: NetBuilder, chooser: Chooser, node: Node, tensors: dict[Value, BufferView], *, in_int32: bool, on_cpu: bool
) -> None:
    net.source = node.sources[-1].name if node.sources else node.op_type
    for value in node.operands:
        if value not in tensors:
            kind = DataType.FLOAT if value.is_float else DataType.INT32
            tensors[value] = BufferView.of(
                Buffer(value.dims or (1,), kind, content=value.array.reshape(value.dims or 1))
            )
    operands = [tensors[value] for value in node.operands]
    results = int32.emitted(net, node, operands) if in_int32 else quantized.with_own_params(net, node, operands)
    if results is None:
        operands = [net.floats(x) if x.is_uint8 and not quantized.takes_uint8(node, x) else x for x in operands]
        results = chooser.emitted(net, node, operands)
    if results is None:
        results = EMITTERS[node.op_type](net, *operands, **node.attrs, **{"on_cpu": True} if on_cpu else {})
    for value, result in zip(node.results, [results] if isinstance(results, BufferView) else results, strict=True):
        tensors[value] = result.reshaped(*value.dims)
        # A uint8 buffer may turn out to hold the clamped result already.
        if result.buffer.producer and (result.buffer.value is None or node.op_type in ("Relu", "Clip")):
            result.buffer.value = None if value.is_anonymous else value


def _outputs(net: NetBuilder, graph: Graph, tensors: dict[Value, BufferView]) -> dict[Value, Buffer]:
    """Returns a buffer for each output that keeps its content until the app reads it."""
    outputs = {}
    for value in graph.fetches:
        net.source, x = value.label, tensors[value]
        is_state = value.label in graph.state.values()
        if not is_state and x.rank == 2 and x.buffer.dims == (x.dims[0], 1, 1, x.dims[1]):
            x = x.as_held  # a dense layer's result, which is the same bytes in every layout
        outputs[value] = net.exported(x, DataType.FLOAT if value.is_float else DataType.INT32)
    # MACE reuses a buffer after its last consumer, even an output's, and a Reshape is only a view of one.
    operators = _needed(net.operators, outputs.values())
    uses = Counter([*outputs.values(), *(buffer for operator in operators for buffer in operator.inputs)])
    fleeting = [value for value, buffer in outputs.items() if uses[buffer] > 1 or buffer.producer is None]
    views = [value for value, buffer in outputs.items() if BufferView.of(buffer).made_by("Reshape")]
    ends_in_the_view = len(views) == 1 and outputs[views[0]].producer is operators[-1]
    if fleeting or net.options.gpu or not ends_in_the_view:
        for value in dict.fromkeys(fleeting + views):
            net.source = value.label
            outputs[value] = net.copied(BufferView.of(outputs[value])).buffer
    for value, buffer in outputs.items():
        buffer.value = value
    return outputs


def _needed(operators: Sequence[OperatorDef], outputs: Collection[Buffer]) -> list[OperatorDef]:
    wanted = {buffer.producer for buffer in outputs}
    for operator in reversed(operators):
        if operator in wanted:
            wanted.update(buffer.producer for buffer in operator.inputs)
    return [operator for operator in operators if operator in wanted]
