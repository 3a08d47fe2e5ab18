"""A Caffe model's outputs, as OpenCV computes them."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError, import_failure
from modelbuild.frontends.caffe import prototxt
from modelbuild.frontends.caffe.fillers import Filler
from modelbuild.frontends.caffe.model import parts_of
from modelbuild.frontends.caffe.net import CaffeNet
from modelbuild.frontends.caffe.weights import layer_weights, read_weights
from modelbuild.frontends.dataflow import ordered
from modelbuild.frontends.source import SourceNode, Subgraph

_STOCK_NAMES = {"Add": "Eltwise", "DepthwiseConvolution": "Convolution", "ConvolutionDepthwise": "Convolution"}

# Caffe's defaults, where OpenCV has others.
_DEFAULTS = {"LRN": ("lrn_param", "alpha", 1.0), "PriorBox": ("prior_box_param", "clip", False)}

# Fields that OpenCV ignores or takes otherwise, with the value at which that does no harm.
_MISREAD: dict[str, dict[str, Any]] = {
    "BatchNorm": {"use_global_stats": True},
    "Concat": {"concat_dim": 1},
    "InnerProduct": {"transpose": False},
    "Interp": {"pad_beg": 0, "pad_end": 0, "shrink_factor": 1},
    "Log": {"base": -1, "scale": 1, "shift": 0},
    "LRN": {"k": 1},
    "Pooling": {"round_mode": "CEIL"},
    "PriorBox": {"img_size": 0, "img_h": 0, "img_w": 0},
    "Slice": {"slice_dim": 1},
    "Swish": {"beta": 1},
}

_ONE_THREAD = threading.Lock()  # a net keeps its inputs and outputs in itself


class Reference:
    """Runs the layers between `inputs` and `outputs` in OpenCV, with none of them in place."""

    def __init__(self, subgraph: Subgraph) -> None:
        try:
            import cv2
        except ImportError as error:
            raise import_failure(error, "cv2", "caffe", "Running a Caffe model") from None
        if not hasattr(cv2.dnn, "readNetFromCaffe"):
            raise ModelError(f"OpenCV {cv2.__version__} reads no Caffe models; version 4 does.")
        self.description = f"OpenCV {cv2.__version__}"
        (definition, caffemodel), inputs, outputs = parts_of(subgraph.sources), subgraph.inputs, subgraph.outputs
        net = CaffeNet(definition)
        _require_own_weights(net, read_weights(caffemodel) if caffemodel else {})
        self._inputs = {name: net.find(name) or name for name in inputs}
        tensors = [net.find(name) or name for name in outputs]
        self._taps = {name: f"output {index}" for index, name in enumerate(outputs)}

        nodes = ordered(net.producers, tensors, set(self._inputs.values()))
        layers = [layer for node in nodes for layer in _layers(node)]
        layers += map(_tap, self._taps.values(), tensors)
        text = prototxt.written({"input": list(self._inputs.values()), "layer": layers})
        weights = np.fromfile(caffemodel, np.uint8) if caffemodel else np.empty(0, np.uint8)
        with _explained(cv2):
            self._net = cv2.dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8), weights)
            self._net.enableFusion(False)
            self._net.enableWinograd(False)  # it costs digits
        self._cv2 = cv2

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        with _ONE_THREAD, _explained(self._cv2):
            for name, tensor in self._inputs.items():
                blob = np.ascontiguousarray(feeds[name], np.float32)
                self._net.setInput(self._cv2.Mat(blob, wrap_channels=False), tensor)
            results = self._net.forward(list(self._taps.values()))
            return {name: np.array(result) for name, result in zip(self._taps, results, strict=True)}


def _require_own_weights(net: CaffeNet, stored: Mapping[str, list[Array]]) -> None:
    """Refuses shared or filled weights, since OpenCV gives each layer only the blobs under its own name."""
    for layer, given in zip((node.name for node in net.nodes), layer_weights(net.nodes, stored), strict=True):
        own, blobs = stored.get(layer, []), [blob for blob in given if not isinstance(blob, Filler)]
        if len(blobs) != len(given):
            raise ModelError(f"OpenCV has no fillers, and the caffemodel has no weights for {layer!r}.")
        if len(own) != len(blobs) or not all(a is b or np.array_equal(a, b) for a, b in zip(own, blobs, strict=True)):
            raise ModelError(f"OpenCV does not share the parameters of {layer!r} as Caffe does.")


def _layers(node: SourceNode) -> list[prototxt.TextMessage]:
    """Rewrites a layer so that OpenCV computes what Caffe does, or refuses it where that cannot be done."""
    parameters = {field: values for field, values in node.definition.items() if field.endswith("_param")}
    given = {name: values[-1] for blocks in parameters.values() for name, values in blocks[-1].items() if values}
    if name := next(_misread(node, given), None):
        raise ModelError(f"OpenCV does not compute {name} in {node.operator} {node.name!r} as Caffe does.")
    if node.operator in ("LSTM", "RNN"):
        raise ModelError(f"OpenCV does not compute {node.operator} {node.name!r} as Caffe does.")
    if node.operator == "MVN" and given.get("normalize_variance", True):
        return _mean_variance(node, given.get("eps", 1e-9), across_channels=given.get("across_channels", False))
    if node.operator == "Reshape" and len(given.get("shape", {}).get("dim", ())) == 1 and given.keys() == {"shape"}:
        raise ModelError(f"OpenCV has no blobs of one axis, which Reshape {node.name!r} makes.")
    if node.operator in _DEFAULTS:
        block, name, default = _DEFAULTS[node.operator]
        parameters[block] = [{name: [default]} | prototxt.last(parameters, block, {})]
    kind = _STOCK_NAMES.get(node.operator, node.operator)
    return [{"name": [node.name], "type": [kind], "bottom": [*node.inputs], "top": [*node.outputs], **parameters}]


def _misread(node: SourceNode, given: Mapping[str, Any]) -> Iterator[str]:
    yield from (name for name, value in _MISREAD.get(node.operator, {}).items() if given.get(name, value) != value)
    dilations = prototxt.last(node.definition, "convolution_param", {}).get("dilation", ())
    if node.operator == "Deconvolution" and any(dilation != 1 for dilation in dilations):
        yield "dilation"
    if node.operator == "Pooling" and bool(given.get("pad_h")) != bool(given.get("pad_w")):
        # Caffe then drops a window that starts past the input on the unpadded axis too, and OpenCV keeps it.
        axis = "w" if given.get("pad_h") else "h"
        kernel = given.get(f"kernel_{axis}", given.get("kernel_size", 1))
        if given.get(f"stride_{axis}", given.get("stride", 1)) > kernel:
            yield "padding on one axis"


def _mean_variance(node: SourceNode, eps: float, *, across_channels: bool) -> list[prototxt.TextMessage]:
    """Builds MVN from simpler layers, since Caffe adds its epsilon to the deviation, and OpenCV to the variance."""
    layers: list[prototxt.TextMessage] = []

    def add(kind: str, *bottoms: str, **fields: list[Any]) -> str:
        top = f"{node.name}/step {len(layers)}"
        layers.append(
            {"name": [top], "type": [kind], "bottom": [*bottoms], "top": [top], f"{kind.lower()}_param": [fields]}
        )
        return top

    centring = {"normalize_variance": [False], "across_channels": [across_channels]}
    centred = add("MVN", *node.inputs, **centring)
    squares = add("Power", centred, power=[2.0])
    variance = add("Eltwise", squares, add("MVN", squares, **centring), coeff=[1.0, -1.0])
    inverse = add("Power", add("Power", variance, power=[0.5]), shift=[eps], power=[-1.0])
    add("Eltwise", centred, inverse, operation=[prototxt.Word("PROD")])
    layers[-1]["top"] = [*node.outputs]
    return layers


def _tap(name: str, tensor: str) -> prototxt.TextMessage:
    """Returns a layer that copies a blob, since OpenCV gives out only the results of layers."""
    return {"name": [name], "type": ["Power"], "bottom": [tensor], "top": [name]}


@contextmanager
def _explained(cv2: Any) -> Iterator[None]:
    level = cv2.utils.logging.getLogLevel()
    cv2.utils.logging.setLogLevel(0)
    try:
        yield
    except cv2.error as error:
        raise ModelError(f"OpenCV cannot run it: {' '.join(str(error.err).split())[:200]}.") from error
    finally:
        cv2.utils.logging.setLogLevel(level)
