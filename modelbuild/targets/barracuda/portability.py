"""Forms that the simulator runs but that some CPU back end, or some release, gets wrong."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from modelbuild.base.arrays import Shape
from modelbuild.base.errors import Fault
from modelbuild.base.frozen import frozen
from modelbuild.base.op_table import OpTable
from modelbuild.targets.barracuda.buffers import unsettled
from modelbuild.targets.barracuda.geometry import columns_reach_image, explicit_pads
from modelbuild.targets.barracuda.model import (
    CLASSIC_VERSION,
    PADS,
    REDUCTIONS,
    Activation,
    Layer,
    Release,
    Type,
    first_release,
)
from modelbuild.targets.barracuda.simulator.loading import misjudged
from modelbuild.targets.barracuda.simulator.movement import wrapped
from modelbuild.targets.barracuda.simulator.worker import Worker


@frozen
class Site:
    """A layer in its model."""

    layer: Layer
    worker: Worker

    @property
    def operands(self) -> list[Shape]:
        shapes = [self.worker.shapes[name] for name in self.layer.inputs]
        return shapes + [dataset.values.shape for dataset in self.layer.datasets]

    @property
    def input(self) -> Shape:
        return self.operands[0]

    @property
    def output(self) -> Shape:
        return self.worker.shapes[self.layer.name]

    @property
    def kernel(self) -> Sequence[int]:
        """The window, width first."""
        if self.layer.type in _POOLS:
            return self.layer.pool
        shape = self.operands[1]
        return (shape[1], shape[0]) if len(shape) == 4 else (shape[5], shape[2])

    def pads(self, *, by_width: bool = True) -> list[int]:
        _, height, width, _ = self.input
        return explicit_pads(self.layer.pad, self.kernel, self.layer.stride, (width, width if by_width else height))


Test: TypeAlias = Callable[[Site], bool]

_POOLS = (Type.MaxPool2D, Type.AvgPool2D)
_NEED_PARAMETERS = ("Elu", "LeakyRelu", "Selu", "HardSigmoid", "Clip", "Pow")
_RULES: OpTable[str, tuple[Sequence[Type], Release, Test]] = OpTable()  # by reason


def find_hazards(worker: Worker, oldest: Release) -> Iterator[Fault]:
    if oldest < Release.V3 and worker.model.version != CLASSIC_VERSION:
        yield Fault(str(worker.model.version), "file version", f"Barracuda {oldest.version} does not load it")
    for layer, reason in (*_in_layers(worker, oldest), *_between_layers(worker, oldest)):
        yield Fault(layer.name, layer.kind, reason)


def _in_layers(worker: Worker, oldest: Release) -> Iterator[tuple[Layer, str]]:
    for layer in worker.layers:
        if (first := max(first_release(layer.type), first_release(layer.activation))) > oldest:
            yield layer, f"the layer is not implemented before Barracuda {first.version}"
        for reason, (types, newest, test) in _RULES.items():
            if layer.type in types and oldest <= newest and test(Site(layer, worker)):
                yield layer, reason


def _between_layers(worker: Worker, oldest: Release) -> Iterator[tuple[Layer, str]]:
    model, layers = worker.model, worker.layers
    halves = {layer.name for layer in layers if model.half and layer.type is Type.Load}
    memories = {memory.input for memory in model.memories}

    def sized_by_memory(layer: Layer) -> bool:
        return not memories.isdisjoint(layer.inputs if layer.type is Type.Concat else layer.inputs[:1])

    for layer in layers:
        if model.inputs and not halves.isdisjoint(layer.inputs[:1] if layer.type is Type.MatMul else layer.inputs):
            yield layer, "the Burst back end cannot mix its half-precision constant with float tensors"
    for layer in misjudged(layers, sized_by_memory) if model.inputs else ():
        yield layer, "Barracuda sizes its buffers without the shape of a memory before it"
    for layer in unsettled(layers, model.results, oldest):
        yield layer, "the unsafe and Burst back ends can mishandle the buffer of its result"


def _hazard(reason: str, *types: Type, until: Release = Release.V3) -> Callable[[Test], Test]:
    """Makes a test for layers of `types` (or all) that releases up to `until` get wrong."""
    return _RULES.register(reason, entry=lambda test: (types or tuple(Type), until, test))


def _is_matrix(shape: Shape) -> bool:
    return shape[1:-1] == (1, 1)


@_hazard("the Burst back end takes its top pad for its left pad", Type.DepthwiseConv2D, *_POOLS)
def _uneven_start(site: Site) -> bool:
    left, top, _, _ = site.pads()
    return left != top


@_hazard(
    "from Barracuda 1.3 on, its automatic padding of the height is worked out from the width",
    Type.Conv2D,
    Type.DepthwiseConv2D,
    *_POOLS,
)
def _automatic_padding(site: Site) -> bool:
    return site.pads() != site.pads(by_width=False)


@_hazard("a column of its kernel meets only padding, which the unsafe and Burst back ends do not expect", Type.Conv2D)
def _column_outside_image(site: Site) -> bool:
    left, _, right, _ = site.pads()
    return not columns_reach_image(site.input[2], site.kernel[0], site.layer.stride[0], left, right)


@_hazard("Barracuda splits off its activation, and loses the activation's parameters")
def _split_activation(site: Site) -> bool:
    return site.layer.type is not Type.Activation and site.layer.activation.name in _NEED_PARAMETERS


@_hazard("only the reference back end takes more than one slope", Type.Activation)
def _several_slopes(site: Site) -> bool:
    return site.layer.activation is Activation.PRelu and math.prod(site.operands[1]) > 1


@_hazard("the unsafe back end broadcasts its condition only if it broadcasts a branch too", Type.Where)
def _narrow_condition(site: Site) -> bool:
    condition, a, b = site.operands
    return a == b == site.output != condition


@_hazard("before Barracuda 3.0, not every back end takes six pads", *PADS, until=Release.V2)
def _six_pads(site: Site) -> bool:
    return len(site.layer.pad) == 6


@_hazard("before Barracuda 3.0, back ends agree only on the last axis of a matrix", Type.Activation, until=Release.V2)
def _softmax_of_image(site: Site) -> bool:
    softmax = site.layer.activation in (Activation.Softmax, Activation.LogSoftmax)
    return softmax and not (_is_matrix(site.input) and site.layer.axis in (-1, 7))


@_hazard(
    "each release lays out its result differently, unless it has one index for each item of the batch",
    Type.OneHot,
    until=Release.V2,
)
def _one_hot_layout(site: Site) -> bool:
    return not (_is_matrix(site.output) and site.output[-1] == site.layer.pool[0] and site.input[1:] == (1, 1, 1))


@_hazard("no input rank is stated, and Barracuda 3.0 guesses another for a batch of 1", Type.OneHot)
def _guessed_rank(site: Site) -> bool:
    return site.layer.axis < 0 and site.input[0] == 1


@_hazard("Barracuda 1.0 has only four axes", until=Release.V1)
def _eight_axes(site: Site) -> bool:
    lists = (site.output, site.layer.pool, *site.operands)
    return any(len(entries) > 4 for entries in lists)


@_hazard("Barracuda 1.0 reduces only channels", *REDUCTIONS, until=Release.V1)
def _reduction_axis(site: Site) -> bool:
    return site.layer.axis not in (-1, 7)


@_hazard("Barracuda 1.0 transposes only matrices", Type.Transpose, until=Release.V1)
def _permutation(site: Site) -> bool:
    return not (_is_matrix(site.input) and tuple(site.layer.pool) == (3, 1, 2, 0))


@_hazard("Barracuda 1.0 reads only the first row of its indices", Type.Gather, until=Release.V1)
def _batch_of_indices(site: Site) -> bool:
    return site.operands[1][0] > 1


@_hazard("Barracuda 1.0 takes the first weight in the file for its bias", Type.LRN, until=Release.V1)
def _bias_by_position(site: Site) -> bool:
    first = next(dataset for layer in site.worker.layers for dataset in layer.datasets)
    return bool(first.values.flat[0] != site.layer.datasets[0].values.flat[0])


@_hazard("Barracuda 1.0 leaves it out, which only a Dense layer makes up for", Type.Flatten, until=Release.V1)
def _dropped_flatten(site: Site) -> bool:
    consumers = [layer for layer in site.worker.layers if site.layer.name in layer.inputs]
    dropped = site.layer.name not in site.worker.model.results
    return dropped and site.input != site.output and any(consumer.type is not Type.Dense for consumer in consumers)


@_hazard("Barracuda 1.0 gives it another length", Type.StridedSlice, until=Release.V1)
def _slice_length(site: Site) -> bool:
    layer = site.layer
    return tuple(map(_first_release_length, site.input, layer.pad, layer.pool, layer.stride)) != site.output


def _first_release_length(size: int, start: int, end: int, step: int) -> int | None:
    if start >= size or step < 0:
        return None
    span = size if start == end else wrapped(end, size) - wrapped(start, size)
    return span // step if 0 < step < size else 1
