"""The blobs of a caffemodel, left in the mapped file, and which of them each layer gets."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError
from modelbuild.formats.protobuf import schema, wire
from modelbuild.frontends.caffe.fillers import Filler, fillers_of
from modelbuild.frontends.caffe.net import attributes_of
from modelbuild.frontends.caffe.prototxt import last
from modelbuild.frontends.source import SourceNode

Blob: TypeAlias = Array | Filler

# Field numbers: for each form of layer in a NetParameter, its name's and its blobs'; and a blob's numbers.
_LAYER_FORMS = {100: (1, 7), 2: (4, 6)}
_OLDEST_LAYER, _OLDEST_FORM = 1, (1, 50)  # a layer of the oldest form lies inside one of the old
_ELEMENTS = {5: "<f4", 8: "<f8"}
_GRADIENTS = (6, 9)


def read_weights(path: Path) -> dict[str, list[Array]]:
    try:
        layers = [_layer(field.payload, *_LAYER_FORMS[field.number]) for field in _layers(wire.mapped(path))]
    except wire.WireError as error:
        raise ModelError(f"{path.name}: {error}. Fetch it again.") from error
    except (DecodeError, ValueError) as error:
        raise ModelError(f"{path.name} is damaged: a blob's numbers do not fit its shape. Fetch it again.") from error
    return {name: blobs for name, blobs in layers if blobs}


def _layers(net: memoryview) -> Iterator[wire.Field]:
    return (field for field in wire.fields(net) if field.number in _LAYER_FORMS)


def _layer(layer: memoryview, name_field: int, blobs_field: int) -> tuple[str, list[Array]]:
    name, blobs = "", []
    for field in wire.fields(layer):
        if field.number == name_field:
            name = str(field.payload, "utf-8", "replace")
        elif field.number == blobs_field:
            blobs.append(_blob(field.payload))
        elif field.number == _OLDEST_LAYER:
            return _layer(field.payload, *_OLDEST_FORM)
    return name, blobs


def _blob(blob: memoryview) -> Array:
    element, numbers, description = _ELEMENTS[5], [], []
    for field in wire.fields(blob):
        if field.number in _ELEMENTS:
            element = _ELEMENTS[field.number]
            numbers.append(field.payload)
        elif field.number not in _GRADIENTS:
            description.append(field.encoded)
    about = schema.messages(Path(__file__).with_name("blob.proto"))["BlobProto"].FromString(b"".join(description))
    old_dims = (about.num, about.channels, about.height, about.width)
    dims = old_dims if math.prod(old_dims) else tuple(about.shape.dim)
    return np.frombuffer(numbers[0] if len(numbers) == 1 else b"".join(numbers), element).reshape(dims)


def layer_weights(
    nodes: Sequence[SourceNode], stored: Mapping[str, list[Array]], custom: Container[str] = ()
) -> list[list[Blob]]:
    """Gives each layer in turn its blobs, or its fillers if it is not in the file and has no `custom` reader.

    Parameters of one name are one array in Caffe. It loads the caffemodel's layers in the file's order, so all who
    share a parameter get the last copy of it, and a layer whose parameters are all shared need not be in the file.
    A parameter that is nowhere in the file gets the filler of the first layer that has it.
    """
    names = {node.name: _parameter_names(node) for node in reversed(nodes)}
    latest: dict[str, Array] = {}
    for layer, arrays in stored.items():
        for name, blob in zip(names.get(layer, ()), arrays, strict=False):
            if name and blob.size != latest.get(name, blob).size:
                raise ModelError(
                    f"the layer {layer!r} has {blob.size} numbers for the shared parameter {name!r}, expected "
                    f"{latest[name].size} as in the layers before it. Give the caffemodel of this prototxt."
                )
            latest[name] = blob
    shared: dict[str, Blob] = dict(latest)
    weights: list[list[Blob]] = []
    for node in nodes:
        fillers = [] if node.operator in custom else fillers_of(node.operator, attributes_of(node), len(node.inputs))
        blobs: list[Blob] = [*(stored.get(node.name) or fillers)]
        weights.append(blobs)
        for index, name in enumerate(names[node.name]):
            if name and index < len(blobs):
                own, blobs[index] = blobs[index], shared.setdefault(name, blobs[index])
                if not isinstance(own, Filler):
                    blobs[index] = latest[name].reshape(own.shape)  # PERMISSIVE sharing lets the shapes differ
            elif name and name in shared and index == len(blobs):
                blobs.append(shared[name])
    return weights


def _parameter_names(node: SourceNode) -> list[str]:
    """Returns a layer's parameter names, which the old form lists bare. An empty name shares nothing."""
    specs = node.definition.get("param", ())
    return [str(last(spec, "name", "") if isinstance(spec, dict) else spec) for spec in specs]
