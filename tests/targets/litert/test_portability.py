"""Operator versions are those of TensorFlow's converter, and what a run on the CPU cannot show is reported."""

from pathlib import Path

import numpy as np
import pytest

from modelbuild.formats.tflite import reading, writing
from modelbuild.formats.tflite.model import Model, Operator, Quantization, Subgraph, Tensor
from modelbuild.targets.litert.portability import hazards
from modelbuild.targets.litert.versions import version_of
from tests.support.litert import CPU, GPU

CONVERTED = sorted((Path(__file__).parents[2] / "data" / "sources").glob("tflite_keras*/model.tflite"))


def tensor(*shape, kind="FLOAT32", scales=(), data=None):
    quantization = Quantization(np.float32(scales), np.zeros(len(scales), np.int64)) if scales else None
    return Tensor("t", shape, kind, data, quantization)


def int8(*shape, scale=0.5):
    return tensor(*shape, kind="INT8", scales=[scale])


def numbers(*entries):
    return tensor(len(entries), kind="INT32", data=np.int32(entries))


X, ROWS, BIAS = tensor(1, 4, 4, 4), tensor(1, 4), tensor(2)


@pytest.mark.parametrize("path", CONVERTED, ids=lambda path: path.parent.name)
def test_versions_equal_those_that_tensorflow_wrote(path):
    # The converter gives all the operators of one name the highest version that any of them needs.
    subgraph = reading.read(path.read_bytes()).subgraphs[0]
    ours = sorted((operator.name, version_of(operator, subgraph.tensors)) for operator in subgraph.operators)
    assert dict(ours) == dict(sorted((operator.name, operator.version) for operator in subgraph.operators))


@pytest.mark.parametrize(
    ("name", "tensors", "options", "version"),
    [
        ("FULLY_CONNECTED", [ROWS, tensor(2, 4, kind="INT8", scales=[1, 2]), BIAS, tensor(1, 2)], {}, 12),
        ("FULLY_CONNECTED", [ROWS, int8(2, 4), BIAS, tensor(1, 2)], {"asymmetric_quantize_inputs": True}, 9),
        ("CONV_2D", [X, tensor(2, 1, 1, 2), BIAS, tensor(1, 4, 4, 2)], {}, 6),
        ("DEPTHWISE_CONV_2D", [X, tensor(1, 2, 2, 4), tensor(4), X], {"dilation_w_factor": 2}, 2),
        ("TRANSPOSE_CONV", [numbers(1, 4, 4, 4), tensor(4, 1, 1, 4), X, tensor(4), X], {}, 3),
        ("RESIZE_BILINEAR", [X, numbers(4, 4), X], {"half_pixel_centers": True}, 3),
        ("TRANSPOSE", [tensor(*[2] * 6), numbers(*range(6)), tensor(*[2] * 6)], {}, 6),
        ("MUL", [int8(4), int8(4), int8(4, scale=0.25)], {}, 3),
        ("MUL", [tensor(4, kind="INT64")] * 3, {}, 5),
        ("CAST", [tensor(4, kind="UINT16"), tensor(4)], {}, 4),
        ("DEQUANTIZE", [tensor(2, kind="INT8", scales=[1, 2]), BIAS], {}, 5),
    ],
)
def test_a_version_that_is_too_low_is_a_hazard(tmp_path, name, tensors, options, version):
    assert reasons(tmp_path, CPU, name, tensors, options, version) == []
    (reason,) = reasons(tmp_path, CPU, name, tensors, options, version - 1)
    assert f"its version is {version - 1}, expected {version}" in reason


def reasons(folder, target_options, name, tensors, options, version=20, then=None, also_output=False):
    """Returns the hazards of a file with one operator, whose result the operator `then` may read."""
    *inputs, result = range(len(tensors))
    operators, outputs = [Operator(name, inputs, [result], options, version)], [result]
    if then:
        operators.append(Operator(then, [result], [result + 1]))
        outputs = [result + 1, *outputs * also_output]
    path = folder / "model.tflite"
    path.write_bytes(b"".join(writing.write(Model([Subgraph([*tensors, tensors[-1]], [0], outputs, operators)]))))
    return [fault.reason for fault in hazards(path, target_options)]


@pytest.mark.parametrize(
    ("name", "tensors", "options", "said"),
    [
        ("LESS", [tensor(*[2] * 5), tensor(2), tensor(*[2] * 5, kind="BOOL")], {}, "older runtimes take at most 4"),
        ("ADD", [X, X, X], {"fused_activation_function": "TANH"}, "ignores a fused TANH"),
        ("RESHAPE", [int8(4), numbers(4), int8(4, scale=1)], {}, "are (0.5, 0), expected its result's (1.0, 0)"),
        ("LOGISTIC", [int8(4), int8(4)], {}, "scale is 0.5, expected 0.0039"),
    ],
)
def test_forms_that_some_runtime_gets_wrong(tmp_path, name, tensors, options, said):
    (reason,) = reasons(tmp_path, CPU, name, tensors, options)
    assert said in reason


@pytest.mark.parametrize(
    ("name", "tensors", "options", "more", "said"),
    [
        ("LOG_SOFTMAX", [X, X], {}, {}, "not one that the GPU is known"),
        ("CAST", [X, tensor(1, 4, 4, 4, kind="INT64")], {}, {}, "a tensor is INT64"),
        ("RESHAPE", [X, numbers(1, 1, 4, 4, 4), tensor(1, 1, 4, 4, 4)], {}, {}, "up to 4 axes"),
        ("RESHAPE", [numbers(1), numbers(1), tensor(1, kind="INT32")], {}, {}, "all of its inputs are constants"),
        ("PAD", [X, numbers(*[0] * 8), X], {}, {"then": "MAX_POOL_2D"}, "merges it into the pool"),
        ("PAD", [X, numbers(1, *[0] * 7), tensor(2, 4, 4, 4)], {}, {}, "first axis"),
        ("RELU", [X, X], {}, {"then": "TANH", "also_output": True}, "an output that an operator reads too"),
        ("DEPTHWISE_CONV_2D", [X, tensor(1, 1, 1, 12), tensor(12), X], {"depth_multiplier": 3}, {}, "multiplier is 3"),
        ("LEAKY_RELU", [X, X], {"alpha": 1.5}, {}, "slope is 1.5"),
        ("CUMSUM", [X, numbers(1), X], {"reverse": True}, {}, "ignores `exclusive`"),
        ("ARG_MAX", [tensor(2, 3), numbers(1), tensor(2, kind="INT32")], {}, {}, "searches the zeros"),
        ("FULLY_CONNECTED", [X, tensor(2, 64), BIAS, tensor(1, 2)], {}, {}, "flattens"),
        ("STRIDED_SLICE", [tensor(4), numbers(3), numbers(0), numbers(-1), tensor(3)], {}, {}, "backwards"),
        ("BATCH_MATMUL", [X, tensor(1, 1, 4, 4), X], {}, {}, "broadcasts"),
        ("SELECT_V2", [tensor(1, 4, 4, 4, kind="BOOL"), X, tensor(4), X], {}, {}, "broadcasts"),
    ],
)
def test_forms_that_only_the_gpu_refuses_or_gets_wrong(tmp_path, name, tensors, options, more, said):
    assert reasons(tmp_path, CPU, name, tensors, options, **more) == []
    (reason,) = reasons(tmp_path, GPU, name, tensors, options, **more)
    assert said in reason
