"""What the Qnn target rewrites and refuses beyond the Onnx target, which needs no compiler."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder
from modelbuild.graph.examples import example
from modelbuild.graph.table import OPERATORS, RANDOM
from modelbuild.spec.precision import UINT16
from modelbuild.stages import quantize
from modelbuild.targets.qnn.legalize import legalize, legalize_qdq
from modelbuild.targets.qnn.spec import SPEC, Options
from modelbuild.targets.qnn.target import TARGET
from tests.support.graphs import assert_close, feeds_for, graph_of, ops, run_graph, weights
from tests.support.htp_forms import wide
from tests.support.quantizing import Bench, nodes

WIDE = Options(UINT16)


def of_integers(body, element="int64"):
    g = Builder()
    g.output(body(g, g.input("x", (2, 3), element)), "y")
    return g.finish()


@pytest.mark.parametrize("options", SPEC.variants.values(), ids=SPEC.variants)
def test_few_operators_are_refused_in_their_typical_use(options):
    assert OPERATORS.keys() - TARGET.operators(options).keys() == {*RANDOM, "NonMaxSuppression", "ReduceProd"}


@pytest.mark.parametrize(
    ("make", "gone"),
    [
        (lambda: example("LRN"), "LRN"),
        (lambda: example("Asinh"), "Asinh"),
        (lambda: graph_of(lambda g, x, slope: g.PRelu(x, slope), x=(1, 4, 2, 2), slope=(4, 1, 1)), "Min"),
        (lambda: of_integers(lambda g, x: g.Neg(x)), "Neg"),
        (lambda: of_integers(lambda g, x: g.Pad(x, pads=(0, 1, 0, 1), value=3)), "Pad"),
    ],
)
def test_what_has_no_kernel_in_uint16_is_rewritten_exactly(make, gone):
    graph, feeds = legalize(make(), WIDE), feeds_for(make())
    assert gone not in ops(graph)
    assert_close(run_graph(graph, feeds), run_graph(make(), feeds))


def test_a_constant_matrix_moves_to_the_right_in_uint16():
    def make():
        return graph_of(lambda g, x: g.MatMul(weights(3, 4), x), x=(2, 4, 5))

    graph, feeds = legalize(make(), WIDE), feeds_for(make())
    assert [node.operands[1].is_constant for node in graph if node.op_type == "MatMul"] == [True]
    assert_close(run_graph(graph, feeds), run_graph(make(), feeds))


def test_a_log_between_quantized_layers_does_not_become_quantized():
    def rounded(g, x):
        return g.FakeQuantize(x, scale=1e-3, zero_point=30000, element="uint16")

    graph = legalize_qdq(graph_of(lambda g, x: rounded(g, g.Log(rounded(g, x))), x=(1, 4)), WIDE)
    assert ops(graph) == ["FakeQuantize", "Mul", "Log", "FakeQuantize"]


@pytest.mark.parametrize(("soc", "types"), [("SM8635", ["uint8", "int32"]), ("SM8650", [None, None])])
def test_a_norms_weights_are_quantized_only_for_a_chip_without_float(soc, types):
    def make():
        def body(g, x):
            return wide(g, g.LayerNormalization(wide(g, x), weights(6), weights(6, seed=1), axis=1, epsilon=1e-5))

        return graph_of(body, x=(4, 6))

    graph, feeds = legalize_qdq(make(), Options(soc=soc)), feeds_for(make())
    (norm,) = nodes(graph, "LayerNormalization")
    assert [value.quant_params and value.quant_params.zero_point.dtype for value in norm.operands[1:]] == types
    assert_close(run_graph(graph, feeds), run_graph(make(), feeds), 0.03)  # one step of the result


def test_a_bound_beyond_int32_saturates():
    (node,) = legalize(of_integers(lambda g, x: g.Min(x, 2**62)), Options())
    assert node.operands[1].array == 2**31 - 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: of_integers(lambda g, x: g.Add(x, 2**40)), "Add 'y': a constant is 1,099,511,627,776"),
        (lambda: of_integers(lambda g, x: g.Cast(x, to="float32"), "int16"), "Cast 'y': a tensor has type int16"),
        (lambda: of_integers(lambda g, x: g.Pow(x, x)), "Pow 'y': the operands are integers"),
        (lambda: graph_of(lambda g, x: g.Reshape(x, shape=(2,) * 6), x=(64,)), "Reshape 'y': 'y' has rank 6"),
    ],
)
def test_a_refusal_names_the_node(make, message):
    with pytest.raises(ModelError, match=f"the HTP cannot run this model:\n  {message}"):
        legalize(make(), Options())


def test_what_stays_in_float_must_fit_float16(tmp_path):
    graph = graph_of(lambda g, x: g.Log(g.name(g.Exp(g.MatMul(x, np.eye(8) * 8)), "huge")), x=(1, 8))
    bench = Bench(tmp_path, graph).calibrate(4)
    assert "Exp" in ops(bench.quantize("onnx"))
    with pytest.raises(ModelError, match=r"(?s)Exp 'huge'.*float16"):
        quantize.run(fused=bench.fused, statistics=bench.lock, qdq=bench.qdq, target="qnn", options={})
