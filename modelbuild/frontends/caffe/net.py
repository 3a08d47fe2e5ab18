"""A prototxt as it runs in the TEST phase, with a name of its own for each thing that a blob ever holds.

A blob's name means its last content, as in Caffe, or its first if it is an input. What a layer writes at any other
time is called `blob@layer`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from modelbuild.base import limits
from modelbuild.base.errors import ModelError
from modelbuild.frontends.caffe import prototxt
from modelbuild.frontends.caffe.prototxt import TextMessage, Word, last
from modelbuild.frontends.caffe.readers import reads
from modelbuild.frontends.dataflow import producers_of
from modelbuild.frontends.source import Declared, SourceNode
from modelbuild.graph.structure import unique_name

_FEEDERS = ("Input", "Data", "ImageData", "HDF5Data", "MemoryData", "WindowData", "AnnotatedData")
_MODERN_NAMES = {name.upper(): name for name in (*reads.operators, *_FEEDERS)}
_STRUCTURE = ("name", "type", "bottom", "top", "include", "exclude")
_TRAINING = ("param", "blobs_lr", "weight_decay", "blob_share_mode", "loss_weight", "propagate_down")

# A layer's parameters are in the block that has its name, but for these.
_BLOCKS = {
    **dict.fromkeys(("Deconvolution", "DepthwiseConvolution", "ConvolutionDepthwise"), "convolution"),
    **dict.fromkeys(("LSTM", "RNN"), "recurrent"),
    "Normalize": "norm",
}


class CaffeNet:
    def __init__(self, path: Path) -> None:
        net = prototxt.read(path)
        try:
            layers = list(_running_layers(net))
            feeders = [layer for layer in layers if _operator(layer) in _FEEDERS]
            dummies = [layer for layer in layers if _operator(layer) == "DummyData"]
            inputs = _declared_inputs(net)
            if not (inputs or feeders):
                feeders = _placeholders(dummies, layers)
            self.inputs = inputs | dict(_tops(feeders))
            self.declared = dict(_tops(dummies)) | self.inputs  # `inputs` may name a DummyData top too
            fed = set(map(id, feeders))
            self.nodes = list(self._nodes([layer for layer in layers if id(layer) not in fed]))
        except (AttributeError, TypeError) as error:
            raise ModelError(f"{path.name} is not a valid prototxt: a field has a value of the wrong kind.") from error
        if not self.nodes:
            raise ModelError(f"{path.name} holds no layer that runs in the TEST phase.")
        self.producers = producers_of(self.nodes)
        self._tops = {node.name: node.outputs[0] for node in self.nodes if node.outputs}

    def find(self, name: str) -> str | None:
        """Finds a tensor. A layer's name stands for its first top, unless a blob has that name."""
        return name if name in self.inputs or name in self.producers else self._tops.get(name)

    def _nodes(self, layers: list[TextMessage]) -> Iterator[SourceNode]:
        writes_left = Counter(top for layer in layers for top in _names(layer, "top"))
        current: dict[str, str] = {}
        taken = {*writes_left, *self.inputs}
        for layer in layers:
            tops = _names(layer, "top")
            name = str(last(layer, "name", tops[0] if tops else ""))
            inputs = [current.get(bottom, bottom) for bottom in _names(layer, "bottom")]
            for top in tops:
                writes_left[top] -= 1
                is_final = not writes_left[top] and top not in self.inputs
                current[top] = top if is_final else unique_name(f"{top}@{name}", taken)
            yield SourceNode(name, _operator(layer), inputs, [current[top] for top in tops], layer)


def attributes_of(node: SourceNode) -> dict[str, Any]:
    """Returns the fields of the layer's parameter block, and any other field that could have a meaning."""
    layer: TextMessage = node.definition
    block = _BLOCKS.get(node.operator, node.operator.lower())
    attributes: dict[str, Any] = {}
    for field, values in layer.items():
        is_own = node.operator not in reads or field.replace("_", "") == f"{block}param"
        if is_own and field.endswith("_param") and isinstance(last(layer, field), dict):
            attributes |= _plain(values[-1])
        elif field not in (*_STRUCTURE, *_TRAINING) and (field, values) != ("phase", ["TEST"]):
            attributes |= _plain({field: values})
    return attributes


def _plain(message: TextMessage) -> dict[str, Any]:
    """Turns a field that is given once into its value, and a repeated one into a tuple."""
    fields = {name: [_plain(v) if isinstance(v, dict) else v for v in values] for name, values in message.items()}
    return {name: values[0] if len(values) == 1 else tuple(values) for name, values in fields.items()}


def _names(message: TextMessage, field: str) -> list[str]:
    return [str(name) for name in message.get(field, ())]


def _operator(layer: TextMessage) -> str:
    """Returns a layer's type in its modern form: "InnerProduct" for the old INNER_PRODUCT."""
    kind = last(layer, "type", "")
    return _MODERN_NAMES.get(kind.replace("_", ""), str(kind)) if isinstance(kind, Word) else str(kind)


def _running_layers(net: TextMessage) -> Iterator[TextMessage]:
    layers = [*net.get("layers", ()), *net.get("layer", ())]
    if len(layers) > limits.MAX_NODES:
        raise ModelError(f"the net has {len(layers):,} layers, past the limit of {limits.MAX_NODES:,}.")
    if any("layer" in layer for layer in layers):
        raise ModelError("the layers are in Caffe's form of 2013. Convert the net with Caffe's upgrade_net_proto_text.")
    state = last(net, "state", {})
    for layer in layers:
        wanted = [_applies(rule, state) for rule in layer.get("include", ())]
        unwanted = [_applies(rule, state) for rule in layer.get("exclude", ())]
        if (any(wanted) or not wanted) and not any(unwanted):
            yield layer


def _applies(rule: TextMessage, state: TextMessage) -> bool:
    level, stages = last(state, "level", 0), set(state.get("stage", ()))
    return (
        last(rule, "phase", "TEST") in ("TEST", 1)
        and last(rule, "min_level", level) <= level <= last(rule, "max_level", level)
        and stages.issuperset(rule.get("stage", ()))
        and stages.isdisjoint(rule.get("not_stage", ()))
    )


def _declared_inputs(net: TextMessage) -> dict[str, Declared]:
    dims = net.get("input_dim", [])
    shapes = [shape.get("dim", []) for shape in net.get("input_shape", ())]
    shapes = shapes or [dims[start : start + 4] for start in range(0, len(dims), 4)]
    return {name: _declared(shapes[index : index + 1]) for index, name in enumerate(_names(net, "input"))}


def _placeholders(dummies: list[TextMessage], layers: list[TextMessage]) -> list[TextMessage]:
    """Returns the DummyData layers that stand for inputs: those of which more than the size is used."""
    read = {name for layer in layers for name in _names(layer, "bottom")[: 1 if _operator(layer) == "Crop" else None]}
    return [layer for layer in dummies if not read.isdisjoint(_names(layer, "top"))]


def _tops(layers: Iterable[TextMessage]) -> Iterator[tuple[str, Declared]]:
    """Yields the tops of layers that have no bottoms. One shape may serve all of a layer's tops."""
    for layer in layers:
        block = last(layer, "input_param") or last(layer, "dummy_data_param", {})
        shapes = [shape.get("dim", []) for shape in block.get("shape", ())]
        if memory := last(layer, "memory_data_param"):
            image = [last(memory, field) for field in ("batch_size", "channels", "height", "width")]
            shapes = [image, image[:1]]
        for index, top in enumerate(_names(layer, "top")):
            if "num" in block:
                sizes = (block.get(field, [None]) for field in ("num", "channels", "height", "width"))
                yield top, _declared([[given[min(index, len(given) - 1)] for given in sizes]])
            else:
                yield top, _declared(shapes if len(shapes) == 1 else shapes[index : index + 1])


def _declared(shapes: list[list[Any]]) -> Declared:
    """Declares a tensor from a list of one shape, or of none."""
    if not shapes:
        return Declared()
    return Declared(tuple(size if isinstance(size, int) and size > 0 else None for size in shapes[0]))
