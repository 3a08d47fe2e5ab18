"""Emitting a lowered, channels-last graph, from its inputs to the finished subgraph."""

from collections.abc import Collection, Sequence

from modelbuild.formats.tflite.model import Operator, Subgraph, Tensor
from modelbuild.graph import Graph, Node, Value
from modelbuild.graph.shapes import is_dynamic
from modelbuild.graph.structure import unique_name
from modelbuild.runtime.manifest import Port
from modelbuild.targets.litert import weights
from modelbuild.targets.litert.emitter import elementwise, layers, movement, quantized, ranking, reductions  # noqa: F401 (EMITTERS)
from modelbuild.targets.litert.emitter.subgraph import EMITTERS, OperatorDef, SubgraphBuilder, TensorDef
from modelbuild.targets.litert.spec import Options
from modelbuild.targets.litert.versions import version_of
from modelbuild.targets.protocol import EmittedModel, port_for

__all__ = ["EMITTERS", "subgraph"]


def subgraph(graph: Graph, options: Options) -> tuple[Subgraph, EmittedModel]:
    """Returns a graph's subgraph, and its ports in a model that has no files yet."""
    net = SubgraphBuilder(options, quantized.quantized_type(graph), weights.tensor_for)
    inputs = {value: net.tensor(value.dims, value.element) for value in graph.feeds}
    net.tensors |= inputs
    for node in graph:
        _emit(net, node)
    outputs = _outputs(net, graph)
    operators = _needed(net.operators, outputs.values())
    names = _names(operators, {tensor: value.label for ends in (inputs, outputs) for value, tensor in ends.items()})
    indices = {tensor: index for index, tensor in enumerate(names)}
    tensors = [_written(tensor, name) for tensor, name in names.items()]
    for tensor, index in indices.items():
        if scales := tensor.block_scales:
            tensors[index].quantization = weights.in_blocks(len(tensors), tensor.dims[-1] // scales.dims[-1])
            tensors.append(_written(scales, ""))

    def port(value: Value, tensor: TensorDef) -> Port:
        return port_for(value, names[tensor], tensor.dims, "float32" if tensor.params else tensor.type.lower())

    def written(operator: OperatorDef) -> Operator:
        reads, writes = ([indices[tensor] for tensor in side] for side in (operator.inputs, operator.outputs))
        result = Operator(operator.name, reads, writes, operator.options)
        result.version = version_of(result, tensors)
        return result

    results = [tensor for operator in operators for tensor in operator.outputs]
    ports = EmittedModel(
        files=(),
        inputs=[port(*entry) for entry in inputs.items()],
        outputs=[port(*entry) for entry in outputs.items()],
        layers=[port(tensor.value, tensor) for tensor in results if tensor.value],
        state=graph.state,
    )
    first, last = ([indices[tensor] for tensor in ends.values()] for ends in (inputs, outputs))
    return Subgraph(tensors, first, last, list(map(written, operators))), ports


def _emit(net: SubgraphBuilder, node: Node) -> None:
    net.node, net.params = node, quantized.result_params(net, node)
    results = EMITTERS[node.op_type](net, *node.operands, **node.attrs)
    for value, tensor in zip(node.results, [results] if isinstance(results, TensorDef) else results, strict=True):
        net.tensors[value] = tensor
        # A quantized tensor may turn out to hold the clamped result already.
        if not value.is_anonymous or node.op_type in ("Relu", "Clip"):
            tensor.value = None if value.is_anonymous else value


def _outputs(net: SubgraphBuilder, graph: Graph) -> dict[Value, TensorDef]:
    """Returns a tensor of its own for each output, which holds floats if the output is real."""
    outputs: dict[Value, TensorDef] = {}
    taken = {net.tensors[value] for value in graph.feeds}
    for value in graph.fetches:
        assert value.producer is not None
        net.node, net.params = value.producer, None
        tensor = net.converted(net.tensors[value], None)
        if net.options.gpu and value.is_float and _is_read_elsewhere(value):
            # The accelerator merges what reads an output into the operator that computes it.
            tensor = net.add("MUL", tensor, net.constant(1, "float32"), dims=value.dims, element=value.element)
        outputs[value] = net.reshaped(tensor, tensor.dims) if tensor in taken else tensor
        taken.add(outputs[value])
    return outputs


def _is_read_elsewhere(output: Value) -> bool:
    """Tells whether a node reads an output, or the tensor that it is a mere copy of."""
    copy = output.made_by("Reshape", "Identity")
    return bool(output.consumers or (copy and copy.operands[0].sole_consumer is None))


def _needed(operators: Sequence[OperatorDef], outputs: Collection[TensorDef]) -> list[OperatorDef]:
    wanted = {tensor.producer for tensor in outputs}
    for operator in reversed(operators):
        if operator in wanted:
            wanted.update(tensor.producer for tensor in operator.inputs)
    return [operator for operator in operators if operator in wanted]


def _names(operators: Sequence[OperatorDef], ports: dict[TensorDef, str]) -> dict[TensorDef, str]:
    """Names every tensor, the ports first. Constants need none, and an inner tensor is named after its source."""
    taken = set(ports.values())
    # LiteRT's Python runner takes the inputs as keywords of a method.
    names = {tensor: unique_name(name, taken) if name == "self" else name for tensor, name in ports.items()}
    for index, operator in enumerate(operators):
        names |= {tensor: "" for tensor in operator.inputs if tensor not in names}
        source = operator.node.sources[-1].name if operator.node.sources else operator.name
        for tensor in operator.outputs:
            if tensor not in names:
                names[tensor] = unique_name(tensor.value.label if tensor.value else f"{source}/{index}", taken)
    return names


def _written(tensor: TensorDef, name: str) -> Tensor:
    signature = tuple(max(size, -1) for size in tensor.dims) if is_dynamic(tensor.dims) else ()
    return Tensor(name, tuple(map(abs, tensor.dims)), tensor.type, tensor.data, tensor.quantization, signature)
