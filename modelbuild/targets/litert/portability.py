"""Forms that the installed LiteRT runs on the CPU, but that an older release or the GPU refuses or gets wrong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from modelbuild.base.errors import Fault
from modelbuild.formats.protobuf import wire
from modelbuild.formats.tflite import reading
from modelbuild.formats.tflite.model import ABSENT, Operator, Subgraph, Tensor
from modelbuild.targets.litert.spec import Options
from modelbuild.targets.litert.versions import version_of

_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
# The highest ranks on TensorFlow Lite 2.14, above which it fails or, for a broadcast, aborts the process.
_OLD_RANKS = {
    **dict.fromkeys(("POW", *_COMPARISONS), 4),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE", "PAD", "PADV2", "SELECT_V2"), 5),
    **dict.fromkeys(("TRANSPOSE", "ADD", "SUB", "MUL"), 6),
}
# Kernels that copy quantized values as they are, whatever the parameters of their result.
_COPYING = frozenset(
    {"RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "PAD", "GATHER", "TILE", *_POOLS}
    | {"MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
    | {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH"}
)
_FIXED_SCALES = {"LOGISTIC": 1 / 256, "SOFTMAX": 1 / 256, "TANH": 1 / 128}
_ON_GPU = frozenset(
    {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "EMBEDDING_LOOKUP", "DEQUANTIZE", *_POOLS}
    | {"ADD", "SUB", "MUL", "DIV", "POW", "MAXIMUM", "MINIMUM", "PRELU", "SELECT_V2", "CAST", *_COMPARISONS}
    | {"ABS", "SIGN", "SQRT", "EXP", "LOG", "SIN", "COS", "ATAN2", "FLOOR", "CEIL", "ROUND", "TANH", "LOGISTIC"}
    | {"RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "ELU", "GELU", "HARD_SWISH", "SOFTMAX", "CUMSUM", "ARG_MAX"}
    | {"LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"}
    | {"RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "CONCATENATION", "GATHER", "TILE", "PAD", "PADV2"}
    | {"DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
)
_GPU_TYPES = ("FLOAT32", "INT32", "BOOL")


def hazards(path: Path, options: Options) -> list[Fault]:
    return [fault for subgraph in reading.read(wire.mapped(path)).subgraphs for fault in _faults(subgraph, options)]


def _faults(subgraph: Subgraph, options: Options) -> Iterator[Fault]:
    tensors, readers = subgraph.tensors, defaultdict(set)
    for operator in subgraph.operators:
        for index in operator.inputs:
            readers[index].add(operator.name)
    for operator in filter(lambda each: each.outputs and set(each.inputs) - {ABSENT}, subgraph.operators):
        inputs = [tensors[index] for index in operator.inputs if index != ABSENT]
        result, read_by = tensors[operator.outputs[0]], readers[operator.outputs[0]]
        reasons = list(_on_any_runtime(operator, inputs, result))
        if operator.version < (needed := version_of(operator, tensors)):
            reasons.append(f"its version is {operator.version}, expected {needed}, so an older runtime may misread it")
        if options.gpu:
            reasons += _on_gpu(operator, inputs, result, read_by)
            if result.type == "FLOAT32" and read_by and operator.outputs[0] in subgraph.outputs:
                reasons.append("its result is an output that an operator reads too, and the GPU may merge the two")
        yield from (Fault(result.name, operator.name, reason) for reason in reasons)


def _on_any_runtime(operator: Operator, inputs: Sequence[Tensor], result: Tensor) -> Iterator[str]:
    name, rank = operator.name, len(result.shape)
    if rank > _OLD_RANKS.get(name, rank):
        yield f"its rank is {rank}, and older runtimes take at most {_OLD_RANKS[name]}"
    if operator.options.get("fused_activation_function") == "TANH":
        yield "the CPU ignores a fused TANH, and the GPU applies it"
    if result.quantization and name in _COPYING:
        given = [_params(tensor) for tensor in inputs if tensor.quantization]
        if unlike := [params for params in given if params != _params(result)]:
            yield f"an input's scale and zero point are {unlike[0]}, expected its result's {_params(result)}"
    if result.quantization and name in _FIXED_SCALES and _params(result)[0] != _FIXED_SCALES[name]:
        yield f"its result's scale is {_params(result)[0]}, expected {_FIXED_SCALES[name]}"


def _params(tensor: Tensor) -> tuple[float, ...]:
    assert tensor.quantization is not None
    return (*tensor.quantization.scale.tolist(), *tensor.quantization.zero_point.tolist())


def _numbers(tensor: Tensor) -> list[int]:
    return [] if tensor.data is None else [int(number) for number in tensor.data.view(np.int32)]


def _on_gpu(operator: Operator, inputs: Sequence[Tensor], result: Tensor, read_by: set[str]) -> Iterator[str]:
    name, options = operator.name, operator.options
    computed = [tensor for tensor in inputs if tensor.data is None]
    if name not in _ON_GPU:
        yield "the operator is not one that the GPU is known to compute rightly"
    for tensor in (*computed, result):
        if len(tensor.shape) > 4 or tensor.type not in _GPU_TYPES:
            yield f"a tensor is {tensor.type}{list(tensor.shape)}, and the GPU takes {_GPU_TYPES} of up to 4 axes"
    if not computed and name != "DEQUANTIZE":
        yield "all of its inputs are constants, which the GPU refuses"
    if len({id(tensor) for tensor in computed}) < len(computed) and name not in ("ADD", "MUL"):
        yield "it reads one tensor twice, which the GPU refuses"
    if name == "PAD" and not read_by.isdisjoint(_POOLS):
        yield "the GPU merges it into the pool that follows, which then leaves the zeros out"
    if name in ("PAD", "PADV2") and inputs[0].shape[0] != result.shape[0]:
        yield "the GPU pads the first axis wrongly"
    if name == "DEPTHWISE_CONV_2D" and options["depth_multiplier"] > 1:
        yield f"its multiplier is {options['depth_multiplier']}, and the GPU mixes up the channels for some above 1"
    if name == "LEAKY_RELU" and not 0 <= options["alpha"] <= 1:
        yield f"its slope is {options['alpha']}, and the GPU is right only from 0 to 1"
    if name == "ARG_MAX" and inputs[0].shape[-1] % 4 and _numbers(inputs[1]) == [len(inputs[0].shape) - 1]:
        yield "the GPU also searches the zeros that fill the channels up to a multiple of 4"
    if name == "CUMSUM" and any(options.values()):
        yield "the GPU ignores `exclusive` and `reverse`"
    if name == "FULLY_CONNECTED" and len(inputs[0].shape) > len(result.shape):
        yield "it flattens its input, which the GPU does wrongly"
    if name == "STRIDED_SLICE" and min(_numbers(inputs[3]), default=0) < 0:
        yield "it runs backwards, which the GPU refuses"
    if name == "BATCH_MATMUL" and inputs[0].shape[:-2] != inputs[1].shape[:-2]:
        yield "it broadcasts, which the GPU refuses"
    if name == "SELECT_V2" and any(tensor.shape not in (result.shape, (1,), ()) for tensor in inputs):
        yield "it broadcasts, which the GPU refuses"
