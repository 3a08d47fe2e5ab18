"""The version of each operator, which tells a runtime whether it is new enough for the operator's form.

A runtime refuses a version that it does not know. One that is too low loads, and an older runtime may then compute
wrong numbers without a word. The rules are those of LiteRT's converter, for the types that modelbuild writes, except
that where several features apply the highest version counts.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from modelbuild.formats.tflite.model import ABSENT, Operator, Tensor

# The operators whose version 2 is for int8.
_INT8 = """
    ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE DEQUANTIZE EQUAL
    EXP GATHER GELU GREATER GREATER_EQUAL LESS LESS_EQUAL LOG LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM
    MIRROR_PAD MUL NOT_EQUAL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU RELU6 RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARED_DIFFERENCE
    STRIDED_SLICE SUB SUM TANH TOPK_V2 TRANSPOSE UNPACK
""".split()  # noqa: SIM905
# By operator and the type of its data.
_BY_TYPE = {
    **{(name, "INT8"): 2 for name in _INT8},
    **{(name, "INT8"): 3 for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "TILE")},
    **{(name, "BOOL"): 3 for name in ("GATHER", "TRANSPOSE", "STRIDED_SLICE", "ARG_MAX", "ARG_MIN")},
    **{(name, "INT64"): version for name, version in (("ADD", 4), ("SUB", 4), ("MUL", 5))},
    ("FULLY_CONNECTED", "INT8"): 4,
    ("SPLIT", "INT32"): 3,
    ("ABS", "INT32"): 5,
    ("SIGN", "INT32"): 2,
    ("FLOOR_DIV", "FLOAT32"): 2,
    ("GATHER", "INT4"): 7,
    ("DEQUANTIZE", "FLOAT16"): 3,
    ("DEQUANTIZE", "INT4"): 6,
}
# By operator, the version for each rank above 4.
_BY_RANK = {"TRANSPOSE": (4, 6, 8), "SLICE": (5,), "STRIDED_SLICE": (4,), "PAD": (4,), "PADV2": (4,)}
_CASTS = {"UINT32": 2, "INT8": 3, "UINT16": 4, "FLOAT16": 5, "FLOAT64": 5}
# For a layer with float input and int8 weights: the version with one scale, and with one for each channel.
_HYBRID = {"CONV_2D": (2, 5), "DEPTHWISE_CONV_2D": (4, 6), "FULLY_CONNECTED": (3, 12)}
_DATA_POSITIONS = {"SPLIT": 1, "TRANSPOSE_CONV": 2, "EMBEDDING_LOOKUP": 1}


class _Use(NamedTuple):
    inputs: Sequence[Tensor]  # without those that are absent
    output: Tensor
    options: Mapping[str, Any]


def version_of(operator: Operator, tensors: Sequence[Tensor]) -> int:
    """Returns the lowest version that an operator may be given."""
    name, inputs = operator.name, [tensors[index] for index in operator.inputs if index != ABSENT]
    if len(inputs) <= (position := _DATA_POSITIONS.get(name, 0)) or not operator.outputs:
        return 1
    data, use = inputs[position], _Use(inputs, tensors[operator.outputs[0]], operator.options)
    versions = [1, _BY_TYPE.get((name, data.type), 1), *_BY_RANK.get(name, ())[: max(len(data.shape) - 4, 0)]]
    if name in _HYBRID and (data.type, inputs[1].type) == ("FLOAT32", "INT8"):
        versions.append(_HYBRID[name][_is_per_channel(inputs[1])])
    if name in _FEATURES:
        versions += [version for version, applies in _FEATURES[name](use).items() if applies]
    return max(versions)


def _is_per_channel(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.quantization.scale.size > 1


def _is_dilated(use: _Use) -> bool:
    return any(use.options.get(name, 1) > 1 for name in ("dilation_h_factor", "dilation_w_factor"))


def _scales_up(use: _Use) -> bool:
    scales = [float(each.quantization.scale[0]) for each in (*use.inputs, use.output) if each.quantization]
    return len(scales) == 3 and scales[0] * scales[1] >= scales[2]


def _dense(use: _Use) -> dict[int, object]:
    weights = use.inputs[1]
    return {
        5: use.options.get("keep_num_dims"),
        9: use.options.get("asymmetric_quantize_inputs"),
        10: weights.type == "INT4",
        12: use.output.type == "FLOAT32" and _is_per_channel(weights),
    }


# By operator, the further versions and whether each applies.
_FEATURES: dict[str, Callable[[_Use], Mapping[int, object]]] = {
    "BATCH_MATMUL": lambda use: {4: use.options.get("asymmetric_quantize_inputs")},
    "BROADCAST_TO": lambda use: {2: True, 3: use.output.type == "INT8"},
    "CAST": lambda use: {_CASTS.get(tensor.type, 1): True for tensor in (*use.inputs, use.output)},
    "CONV_2D": lambda use: {6: use.inputs[0].shape[3:] != use.inputs[1].shape[3:], 7: use.inputs[1].type == "INT4"},
    "DEPTHWISE_CONV_2D": lambda use: {2: _is_dilated(use), 7: use.inputs[1].type == "INT4"},
    "DEQUANTIZE": lambda use: {5: _is_per_channel(use.inputs[0])},
    "EMBEDDING_LOOKUP": lambda use: {4: use.inputs[1].type == "INT4" or _is_per_channel(use.inputs[1])},
    "FULLY_CONNECTED": _dense,
    "GATHER": lambda use: {5: use.options.get("batch_dims")},
    "MUL": lambda use: {3: _scales_up(use)},
    "RESIZE_BILINEAR": lambda use: {3: use.options.get("half_pixel_centers")},
    "RESIZE_NEAREST_NEIGHBOR": lambda use: {3: any(use.options.values())},
    "TRANSPOSE_CONV": lambda use: {
        2: use.inputs[1].type == "INT8",
        3: len(use.inputs) == 4,
        4: use.options.get("fused_activation_function", "NONE") != "NONE",
    },
}
