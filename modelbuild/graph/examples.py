"""A small, typical use of each core operator, to ask a target what it takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph.builder import Builder
from modelbuild.graph.operators.reductions import REDUCTIONS
from modelbuild.graph.structure import Graph, Value
from modelbuild.graph.table import OPERATORS, OperatorKind

_IMAGE, _ROWS, _FRAMES = (1, 8, 4, 4), (1, 8), (1, 4, 10)


def _weights(*dims: int) -> Array:
    return np.linspace(-1, 1, int(np.prod(dims))).reshape(dims)


def _truth(g: Builder) -> Value:
    return g.Greater(_feed(g, _IMAGE), 0.0)


def _indices(g: Builder) -> Value:
    return g.Cast(_feed(g, (1, 2)), to="int32")


def _positions(g: Builder) -> Value:
    return g.Add(g.Cast(g.Greater(_feed(g, (1, 2, 1)), 0.0), to="int64"), np.array([[[1], [4]]]))


def _pixels(g: Builder) -> Value:
    return _feed(g, _IMAGE, "uint8")


def _feed(g: Builder, dims: Shape, element: str = "float32") -> Value:
    return g.input(f"x{len(g.graph.feeds)}", dims, element)


# A shape is an input, an array a constant, and a function builds its operand.
_Example = tuple[list[Shape | Array | Callable[[Builder], Value]], Mapping[str, Any]]
_CHANNELS = [_weights(8), _weights(8)]
_EXAMPLES: dict[str, _Example] = {
    **dict.fromkeys(("And", "Or", "Xor"), ([_truth, _truth], {})),
    **dict.fromkeys(("ArgMax", "ArgMin", "CumSum", "LogSoftmax", "Softmax"), ([_ROWS], {"axis": 1})),
    **dict.fromkeys(("AveragePool", "MaxPool"), ([_IMAGE], {"kernel_shape": (2, 2)})),
    **dict.fromkeys(("Conv", "ConvTranspose"), ([_IMAGE, _weights(8, 8, 3, 3), _weights(8)], {})),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), ([_IMAGE], {"blocksize": 2})),
    **dict.fromkeys(("Elu", "LeakyRelu"), ([_IMAGE], {"alpha": 0.1})),
    **dict.fromkeys(("Multinomial", "RandomNormalLike", "RandomUniformLike"), ([_ROWS], {})),
    **dict.fromkeys(("Pad", "SymmetricPad"), ([_IMAGE], {"pads": (0, 0, 1, 1, 0, 0, 1, 1)})),
    **dict.fromkeys(REDUCTIONS, ([_IMAGE], {"axes": (2, 3)})),
    "AntialiasedResize": ([_IMAGE], {"size": (2, 3), "mode": "linear"}),
    "BatchNormalization": ([_IMAGE, *_CHANNELS], {}),
    "BatchToSpace": ([(4, 8, 2, 2)], {"block": (2, 2), "crops": (0, 0, 0, 0)}),
    "Cast": ([_pixels], {"to": "float32"}),
    "ChannelShuffle": ([_IMAGE], {"group": 2}),
    "Clip": ([_IMAGE], {"low": 0, "high": 6}),
    "Col2Im": ([(1, 8, 9)], {"size": (4, 4), "kernel_shape": (2, 2)}),
    "Concat": ([_IMAGE, _IMAGE], {"axis": 1}),
    "DeformConv": ([_IMAGE, _weights(4, 8, 2, 2), (1, 8, 3, 3), _weights(4)], {}),
    "DynamicLSTM": (
        [_FRAMES, (1, 1, 2), (1, 1, 4), _weights(16, 12), _weights(3, 4), _weights(6, 4), _weights(16), _weights(6)],
        {
            "forward_indexes": (0, 1),
            "out_cache_indexes": (1,),
            "cell_cache_indexes": (1,),
            "prev_out_offset": 0,
            "scale": 1.0,
        },
    ),
    "ExtractPooling": (
        [_FRAMES],
        {"forward_indexes": (0, 4, 1, 3, 0, 4), "num_log_count": 1, "include_variance": 1, "variance_floor": 1e-10},
    ),
    "FakeQuantize": ([_IMAGE], {"scale": 0.1, "zero_point": 128}),
    "Gather": ([_IMAGE, np.array([2, 0])], {"axis": 1}),
    "Gemm": ([_ROWS, _weights(4, 8), _weights(4)], {}),
    "GridSample": ([_IMAGE, (1, 3, 3, 2)], {}),
    "GRU": ([(2, 1, 8), _weights(1, 6, 8), _weights(1, 6, 2), _weights(1, 12), (1, 1, 2)], {"linear_before_reset": 1}),
    "GRUCell": ([_ROWS, _ROWS, _weights(24, 16), _weights(24)], {}),
    "HardSigmoid": ([_IMAGE], {"alpha": 0.2, "beta": 0.5}),
    "IfDefined": ([_FRAMES], {"forward_indexes": (-1, 0, 1, 2)}),
    "InstanceNormalization": ([_IMAGE, *_CHANNELS], {"epsilon": 1e-5}),
    "L2Normalize": ([_ROWS], {"axes": (1,), "epsilon": 1e-12}),
    "LayerNormalization": ([_ROWS, *_CHANNELS], {"axis": 1, "epsilon": 1e-5}),
    "LRN": ([_IMAGE], {"size": 3, "alpha": 0.1, "beta": 0.75, "bias": 1}),
    "LSTM": ([(2, 1, 8), _weights(1, 8, 8), _weights(1, 8, 2), _weights(1, 16), (1, 1, 2), (1, 1, 2)], {}),
    "LSTMCell": ([_ROWS, _ROWS, _ROWS, _weights(32, 16), _weights(32)], {}),
    "LSTMNonlinear": ([_FRAMES, _weights(3, 2)], {}),
    "MatMul": ([(1, 2, 3), (1, 3, 4)], {}),
    "MaxPoolWithIndices": ([_IMAGE], {"kernel_shape": (2, 2)}),
    "MaxUnpool": ([(1, 2, 1), _positions], {"size": (3,)}),
    "NonMaxSuppression": ([(1, 6, 4), (1, 2, 6)], {"max_boxes": 2, "iou_threshold": 0.3, "score_threshold": 0}),
    "NonZero": ([lambda g: g.Greater(_feed(g, (8,)), 0.0)], {}),
    "Not": ([_truth], {}),
    "OneHot": ([_indices], {"depth": 3}),
    "PadContext": ([_FRAMES], {"left_context": 2, "right_context": 1}),
    "PNorm": ([_FRAMES], {"p": 2, "output_dim": 5}),
    "Pow": ([_IMAGE, np.array(2.0)], {}),
    "PRelu": ([_IMAGE, _weights(8, 1, 1)], {}),
    "RepeatBatch": ([_ROWS, (-1, 8)], {"axis": 0}),
    "Reshape": ([_IMAGE], {"shape": (1, 8, 16)}),
    "Resize": ([_IMAGE], {"size": (8, 8), "mode": "linear"}),
    "RoiAlign": ([_IMAGE, (2, 4), np.array([0, 0])], {"size": (2, 2), "sampling_ratio": 2, "half_pixel": False}),
    "ScatterElements": ([(1, 8, 4), _positions, (1, 2, 4)], {"axis": 1}),
    "Slice": ([_IMAGE], {"axes": [1], "starts": [2], "ends": [6]}),
    "SpaceToBatch": ([_IMAGE], {"block": (2, 2), "pads": (0, 0, 0, 0)}),
    "Splice": ([_FRAMES], {"context": (-1, 1), "forward_indexes": (0, 2, 1, 3)}),
    "Split": ([_IMAGE], {"axis": 1, "sizes": (4, 4)}),
    "Subsample": ([_FRAMES], {"forward_indexes": (0, 2)}),
    "SumGroup": ([_FRAMES], {"sizes": (3, 1, 6)}),
    "TableBicubic": ([_IMAGE], {"size": (8, 8), "coordinates": "asymmetric"}),
    "TargetRMSNorm": ([_FRAMES], {"block_dim": 10, "target_rms": 1.0, "add_log_stddev": 0}),
    "Tile": ([_IMAGE], {"repeats": (1, 2, 1, 1)}),
    "TopK": ([_ROWS], {"k": 3, "axis": 1}),
    "Transpose": ([(2, 3, 4)], {"perm": (0, 2, 1)}),
    "Where": ([_truth, _IMAGE, _IMAGE], {}),
}


def example(op: str) -> Graph:
    """Returns a graph that ends in the operator. Only an elementwise one without attributes needs no entry above."""
    operator = OPERATORS[op]
    if op in _EXAMPLES or operator.kind is not OperatorKind.ELEMENTWISE:
        operands, attrs = _EXAMPLES[op]
    else:
        parameters = list(inspect.signature(operator.body or operator.signature).parameters.values())
        count = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters) - bool(operator.body)
        operands, attrs = [_IMAGE] * count, {}
    g = Builder()
    values = [
        _feed(g, entry) if isinstance(entry, tuple) else entry(g) if callable(entry) else entry for entry in operands
    ]
    for index, result in enumerate(g.apply(op, *values, **attrs)):
        g.output(result, f"y{index}")
    return g.finish()
