"""Emitting a graph's nodes in order, and naming the layers after the source model's tensors."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import Fault, ModelError, listing, unsupported
from modelbuild.graph import Graph, Node, Value
from modelbuild.runtime.manifest import Port
from modelbuild.targets.barracuda.buffers import settle
from modelbuild.targets.barracuda.emitter.network import EMITTERS, Network, combine
from modelbuild.targets.barracuda.emitter.tensor import LayerOutput, folded
from modelbuild.targets.barracuda.model import (
    CLASSIC_VERSION,
    TYPED_VERSION,
    Activation,
    BarracudaModel,
    Dataset,
    Layer,
    Memory,
    Release,
    Type,
)
from modelbuild.targets.barracuda.writer import write
from modelbuild.targets.protocol import EmittedModel, port_for


def assemble(graph: Graph, release: Release, *, half: bool, memories: Mapping[str, str]) -> EmittedModel:
    """Emits the whole graph. `memories` pairs the inputs and outputs that the file marks as state."""
    if empty := [value.label for value in (*graph.feeds, *graph.fetches) if not value.size]:
        raise ModelError(f"Barracuda has no empty tensors, and {listing(empty)} would be one. Leave it out.")
    assembler = _Assembler(graph, release, half)
    assembler.read_inputs(memories)
    faults = [fault for node in graph for fault in assembler.emit(node)]
    if faults:
        raise unsupported("Barracuda has no exact form for these nodes", faults, "Change the model or the precision.")
    for value in graph.fetches:
        assembler.publish(value)
    layers, inner = assembler.finish()
    inputs, outputs = ([_port(value, folded(value.dims)) for value in side] for side in (graph.feeds, graph.fetches))
    shapes = {port.name: port.artifact_shape for port in inputs}
    model = BarracudaModel(
        version=TYPED_VERSION if half else CLASSIC_VERSION,
        inputs={name: shape for name, shape in shapes.items() if name not in memories},
        outputs=[port.name for port in outputs if port.name not in memories.values()],
        layers=layers,
        memories=[Memory(tuple(map(abs, shapes[read])), read, written) for read, written in memories.items()],
        half=half,
        provenance=("", "", "modelbuild"),
    )
    return EmittedModel([write(model)], inputs, outputs, inner, graph.state)


class _Assembler:
    def __init__(self, graph: Graph, release: Release, half: bool) -> None:
        self._graph = graph
        self._stem = "input"
        self._net = Network(graph, release, half=half, fresh_name=lambda: graph.fresh_name(self._stem))
        self._tensors: dict[Value, LayerOutput] = {}
        self._ports: dict[str, Port] = {}  # what each layer stands for, by its working name
        self._published: set[str] = set()
        self._input_names = {value.label for value in graph.feeds}

    def read_inputs(self, memories: Mapping[str, str]) -> None:
        for value in sorted(self._graph.feeds, key=lambda value: value.label in memories):
            tensor = self._net.input(value.label, value.dims)
            if value.label in memories and value.consumers:
                # Barracuda sizes its buffers without the memories' shapes, and throws on what it guesses for them.
                # A sum has the shape of its other term, and also spreads an unset memory over the batch.
                tensor = combine(self._net, Type.Add, self._net.filled(value.dims, 0.0), tensor)
            self._tensors[value] = tensor

    def emit(self, node: Node) -> list[Fault]:
        result, count = node.result, len(self._net.layers)
        self._stem = node.sources[-1].name if node.sources else node.op_type
        operands = [
            LayerOutput.constant(value.array) if value.is_constant else self._tensors[value] for value in node.operands
        ]
        try:
            tensor = EMITTERS[node.op_type](self._net, result, *operands, **node.attrs)
        except ModelError as error:
            self._tensors[result] = LayerOutput(result.dims, result.label, folded(result.dims))
            return node.faults(str(error))
        self._tensors[result] = tensor.reshaped(*result.dims)
        if len(self._net.layers) > count and not result.is_anonymous and not result.is_graph_output():
            self._ports.setdefault(tensor.layer, _port(result, tensor.held))
        return []

    def publish(self, value: Value) -> None:
        """Gives an output a layer of its own, in the shape that the manifest states."""
        self._stem, tensor = value.label, self._tensors[value]
        if tensor.content is not None:
            tensor = self._net.named_constant(tensor.content.reshape(folded(value.dims)))
        elif (tensor := self._net.view(tensor)).layer in self._published or tensor.layer in self._input_names:
            tensor = self._net.add(Type.Nop, tensor.held, tensor)
        self._published.add(tensor.layer)
        self._ports[tensor.layer] = _port(value, tensor.held)

    def finish(self) -> tuple[list[Layer], list[Port]]:
        """Returns the layers under their final names, and the ports of those that stand for a source tensor."""
        fused = fuse_activations(self._net.layers, self._published)
        layers = settle(fused, self._published, self._net.release, self._graph.fresh_name)
        ports = [self._ports[layer.name] for layer in layers if layer.name in self._ports]
        return [self._renamed(layer) for layer in layers], ports

    def _renamed(self, layer: Layer) -> Layer:
        name = self._name(layer.name)
        # ML-Agents finds a constant by the name of its dataset.
        suffixes = [""] if layer.type is Type.Load else [f"/{index}" for index in range(len(layer.datasets))]
        datasets = [Dataset(name + suffix, old.values) for suffix, old in zip(suffixes, layer.datasets, strict=True)]
        return replace(layer, name=name, inputs=list(map(self._name, layer.inputs)), datasets=datasets)

    def _name(self, working: str) -> str:
        return self._ports[working].name if working in self._ports else working


def _port(value: Value, held: Shape) -> Port:
    return port_for(value, artifact_shape=held, artifact_dtype="float32")


_HOSTS = (Type.Dense, Type.Conv2D, Type.DepthwiseConv2D, Type.Conv2DTrans, Type.Normalization)
_GUESTS = (Activation.Relu, Activation.Relu6, Activation.Tanh, Activation.Sigmoid, Activation.Swish)


def fuse_activations(layers: Sequence[Layer], kept: Collection[str]) -> list[Layer]:
    """Fuses activations into the layers before them, which take their names. Tensors in `kept` stay."""
    consumers = Counter(name for layer in layers for name in layer.inputs)
    fused: list[Layer] = []
    hosts: dict[str, int] = {}
    for layer in layers:
        if layer.type is Type.Activation and layer.activation in _GUESTS and layer.inputs[0] in hosts:
            place = hosts[layer.inputs[0]]
            fused[place] = replace(fused[place], name=layer.name, activation=layer.activation)
            continue
        if layer.type in _HOSTS and consumers[layer.name] == 1 and layer.name not in kept:
            hosts[layer.name] = len(fused)
        fused.append(layer)
    return fused
