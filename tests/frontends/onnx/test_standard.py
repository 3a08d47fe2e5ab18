"""ONNX's own test cases for single nodes. Each is read rightly, or refused with a reason."""

import re

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as cases

from modelbuild.base.errors import ModelError
from tests.support.graphs import run_graph
from tests.support.sources import read

MODULES = """
    argmax batch_normalization celu center_crop_pad clip compress concat constantofshape conv convinteger
    convtranspose cumsum depthtospace dequantizelinear det dft dropout dynamicquantizelinear einsum elu expand expm1
    eyelike flatten flexattention gather gatherelements gathernd gelu gemm globalaveragepool globalmaxpool
    groupnormalization gru hardmax hardsigmoid instance_normalization isinf isnan layernormalization leakyrelu log1p
    logsoftmax lpnormalization lrn lstm matmul matmulinteger mean meanvariancenormalization mish mod onehot pad pow
    prelu qlinearconv qlinearmatmul quantizelinear rangeop reduce_log_sum reduce_log_sum_exp reducel1 reducel2
    reducemean reducesum reducesumsquare reshape resize reversesequence rmsnormalization rnn rotaryembedding scan
    scatterelements scatternd selu shape shrink size slice softmax softmaxcrossentropy spacetodepth split squeeze
    swish tensorscatter thresholdedrelu tile transpose trilu unsqueeze upsample where
""".split()  # noqa: SIM905

MAY_BE_REFUSED = re.compile(
    r"float[468]|e[45]m[23]|int[24]\b|int[24]_|train|diagonal|negative_pads|empty"
    r"|scatter.*mean.*int"
)
# The specification's reference aligns corners with a fractional size. onnxruntime and PyTorch use the whole one.
UNLIKE_RUNTIMES = re.compile(r"resize_downsample_scales_(linear|cubic)_align_corners")
NEEDS_FLOAT64 = "test_log1p_near_negative_one_float64"


def collected(module):
    """Importing a module of cases is what adds them to ONNX's list."""
    before = len(cases._NodeTestCases)
    pytest.importorskip(f"{cases.__name__}.{module}")
    return [case for case in cases._NodeTestCases[before:] if "expanded" not in case.name]


def as_array(tensor):
    return onnx.numpy_helper.to_array(tensor) if isinstance(tensor, onnx.TensorProto) else np.asarray(tensor)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("module", MODULES)
def test_node_cases(tmp_path, module):
    checked = 0
    for case in collected(module):
        inputs, outputs = (list(map(as_array, tensors)) for tensors in case.data_sets[0])
        names = [port.name for port in case.model.graph.input]
        fed = int(module not in ("constantofshape", "rangeop"))  # the other inputs become constants
        case.model.graph.initializer.extend(map(onnx.numpy_helper.from_array, inputs[fed:], names[fed:]))
        onnx.save(case.model, tmp_path / f"{case.name}.onnx")
        is_empty = not all(tensor.size for tensor in (*inputs[:fed], *outputs))
        if UNLIKE_RUNTIMES.search(case.name) or case.name == NEEDS_FLOAT64 or is_empty:
            continue
        try:
            graph = read(tmp_path / f"{case.name}.onnx")
        except ModelError:
            if MAY_BE_REFUSED.search(case.name):
                continue
            raise
        got = run_graph(graph, {value.label: inputs[0].astype(value.element) for value in graph.feeds})
        for result, wanted in zip(got.values(), outputs, strict=True):
            tolerance = 1e-2 if wanted.dtype.name.endswith("float16") else 1e-4
            assert result.shape == wanted.shape, case.name
            np.testing.assert_allclose(
                result.astype(float), wanted.astype(float), rtol=tolerance, atol=tolerance / 10, err_msg=case.name
            )
        checked += 1
    assert checked
