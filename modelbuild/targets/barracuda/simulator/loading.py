"""What Barracuda does to a file's layers, and what stops it, before the first of them runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from modelbuild.base.errors import Fault, ModelError, listing, unsupported
from modelbuild.targets.barracuda.model import (
    CLASSIC_VERSION,
    FOUR_AXIS_TYPES,
    IMAGE_AXES,
    PADS,
    BarracudaModel,
    Layer,
    Type,
)
from modelbuild.targets.barracuda.simulator.table import KERNELS

_WEIGHTED = (Type.Dense, Type.Dense3, Type.Conv2D, Type.DepthwiseConv2D, Type.Conv2DTrans, Type.Load)
_SOURCES = (Type.Load, Type.Nop, Type.RandomNormal, Type.RandomUniform)


def prepare(model: BarracudaModel) -> list[Layer]:
    """Returns the layers to run, each with one result and with `axis` counted among eight."""
    layers = [_with_wide_axis(part, model.version) for layer in model.layers for part in _parts(layer)]
    known = {*model.inputs, *(memory.input for memory in model.memories)}
    faults = [
        Fault(layer.name, layer.kind, "Barracuda 2.3 and later misjudge the size of a pad layer before it")
        for layer in misjudged(layers, lambda layer: layer.type in PADS and len(layer.pad) == 4)
    ]
    for layer in layers:
        faults += [Fault(layer.name, layer.kind, reason) for reason in _defects(layer, known)]
        known.add(layer.name)
    if faults:
        raise unsupported("these layers cannot be run", faults, "Convert the model's source again.")
    if missing := [name for name in model.results if name not in known]:
        raise ModelError(f"no layer makes the output {listing(missing)}")
    return layers


def _parts(layer: Layer) -> list[Layer]:
    if layer.type is Type.Load and len(layer.datasets) > 1:
        return [Layer(dataset.name, Type.Load, datasets=[dataset]) for dataset in layer.datasets]
    return [layer]


def _with_wide_axis(layer: Layer, version: int) -> Layer:
    if version == CLASSIC_VERSION and layer.type in FOUR_AXIS_TYPES and layer.axis >= 0:
        if layer.axis >= len(IMAGE_AXES):
            raise ModelError(f"{layer.kind} {layer.name!r} has axis {layer.axis}, and file version 16 has four axes")
        return replace(layer, axis=IMAGE_AXES[layer.axis])
    return layer


def _defects(layer: Layer, known: set[str]) -> Iterator[str]:
    if layer.type not in KERNELS:
        yield "modelbuild does not simulate this type of layer"
    if layer.name in known:
        yield "the name is already taken"
    if unknown := [name for name in layer.inputs if name not in known]:
        yield f"nothing before it makes {listing(unknown)}"
    if layer.type in _WEIGHTED and not layer.datasets:
        yield "the layer has no datasets, expected the weights in them"
    if not layer.inputs and layer.type not in _SOURCES:
        yield "the layer has no input, expected at least one"


def misjudged(layers: Sequence[Layer], mistaken: Callable[[Layer], bool]) -> Iterator[Layer]:
    """Yields the layers where the pass that sizes buffers may throw, having `mistaken` the shapes of others."""
    doubtful: set[str] = set()
    for layer in layers:
        follows = not doubtful.isdisjoint(layer.inputs)
        if follows and layer.type in (Type.Concat, Type.Reshape):
            yield layer
        elif layer.type is not Type.Dense and (follows or mistaken(layer)):
            doubtful.add(layer.name)
