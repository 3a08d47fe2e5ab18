"""Artifacts are opened as an application would: in onnxruntime with its default optimisations."""

import numpy as np
import onnx
import pytest

import modelbuild
from modelbuild.base.errors import ModelError
from modelbuild.fusion.passes import fuse
from modelbuild.graph import Builder, folding
from modelbuild.graph.examples import example
from modelbuild.graph.operators.elementwise import COMPARISONS
from modelbuild.graph.operators.reductions import REDUCTIONS
from modelbuild.graph.table import OPERATORS, RANDOM
from modelbuild.runtime.session import Session
from modelbuild.targets.onnx.spec import SPEC
from modelbuild.targets.onnx.target import emit
from tests.support.checking import cnn, command, convert, samples, source
from tests.support.graphs import assert_close, feeds_for, graph_of, run_graph, weights


def emitted(graph, opset=17, precision="fp32"):
    content = b"".join(emit(graph, SPEC.configure({"precision": precision, "opset": opset})).files[0])
    onnx.checker.check_model(content, full_check=True)
    model = onnx.load_from_string(content)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    assert not model.functions
    assert not any(part.metadata_props for part in (model, *model.graph.node))
    return model


def run(model, feeds):
    return Session(model.SerializeToString(), optimized=True).run(feeds)


def operators(model):
    return {node.op_type for node in model.graph.node}


def assert_right(graph, opset, precision="fp32", tolerance=1e-5):
    feeds = feeds_for(graph, batch=3)
    wanted = run_graph(graph, feeds)
    model = emitted(graph, opset, precision)
    assert_close(run(model, feeds), wanted, tolerance)
    return model


@pytest.mark.parametrize("opset", [13, 22])
def test_every_operator_at_opsets_that_no_variant_has(opset):
    for op in sorted(OPERATORS.keys() - RANDOM):
        assert_right(example(op), opset)


@pytest.mark.parametrize(("op", "since"), [("HardSwish", 14), ("GRU", 16), ("LayerNormalization", 17), ("Gelu", 20)])
def test_an_operator_is_rewritten_only_below_its_opset(op, since):
    assert op in operators(emitted(example(op), since))
    assert op not in operators(emitted(example(op), since - 1))


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x: g.AveragePool(x, kernel_shape=(2, 3), dilations=(2, 2), pads=(1, 1, 1, 1)),
        lambda g, x: g.Resize(x, size=(9, 9), scales=(1.35, 1.35), mode="linear", coordinates="half_pixel_symmetric"),
        lambda g, x: g.Resize(x, size=(9, 12), mode="cubic"),
        lambda g, x: g.MaxPool(g.Pad(g.Neg(g.Abs(x)), pads=(0, 0, 1, 1) * 2), kernel_shape=(3, 3)),
        lambda g, x: g.AveragePool(g.Pad(x, pads=(0, 0, 3, 0) * 2), kernel_shape=(2, 2)),
    ],
)
def test_forms_that_opset_15_or_some_onnxruntime_lacks(body):
    assert "Pad" not in operators(assert_right(graph_of(body, x=(-1, 3, 7, 7)), 15))


@pytest.mark.parametrize(("op", "infinity"), [("Min", -np.inf), ("Max", np.inf)])
def test_an_infinity_passes_a_bound_on_its_other_side(op, infinity):
    graph = fuse(graph_of(lambda g, x: g.apply(op, g.Add(x, np.float32([0, infinity])), 5.0)[0], x=(2,)))
    assert run(emitted(graph), {"x": np.float32([5, 5])})["y"].tolist() == [5, infinity]


def test_an_even_lrn():
    x = weights(1, 3, 1, 1)
    graph = graph_of(lambda g, x: g.LRN(x, size=2, alpha=2.0, beta=1.0, bias=1.0), x=x.shape)
    squares = np.append(x.ravel() ** 2, 0)
    assert_close(run(emitted(graph), {"x": x}), {"y": x / (1 + squares[:-1] + squares[1:]).reshape(x.shape)})


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_dilated_pool_padded_past_its_kernel(op):
    window = {"kernel_shape": (1, 2), "dilations": (1, 3), "pads": (0, 2, 0, 0)}
    model = emitted(graph_of(lambda g, x: g.apply(op, x, **window)[0], x=(1, 1, 1, 4)), 20)
    last = {"MaxPool": -1, "AveragePool": -2.5}[op]
    assert run(model, {"x": -np.arange(1, 5).reshape(1, 1, 1, 4)})["y"].ravel().tolist() == [-2, -3, last]


@pytest.mark.parametrize("element", ["uint8", "int16", "uint32", "int64"])
def test_integer_types_that_kernels_lack(element):
    uses = [(op, 2, {}) for op in ("Add", "Mul", "Div", "Min", "Max", *COMPARISONS)]
    uses += [(op, 1, {"axes": (1,)}) for op in REDUCTIONS if op != "ReduceMean"]
    g, random = Builder(), np.random.default_rng(0)
    feeds = {name: random.integers(1, 100, (1, 4, 2, 2)).astype(element) for name in "ab"}
    inputs = [g.input(name, value.shape, element) for name, value in feeds.items()]
    wanted = {}
    for op, count, attrs in uses:
        result = g.output(*g.apply(op, *inputs[:count], **attrs), op)
        wanted[op] = folding.evaluate(op, list(feeds.values())[:count], attrs)[0].astype(result.element)
    g.output(g.SpaceToDepth(g.DepthToSpace(inputs[0], blocksize=2), blocksize=2), "blocks")
    g.output(g.MaxPool(inputs[0], kernel_shape=(2, 2)), "pooled")
    wanted |= {"blocks": feeds["a"], "pooled": feeds["a"].max((2, 3), keepdims=True)}
    assert_close(run(emitted(g.finish(), 13), feeds), wanted, 0)


@pytest.mark.parametrize("op", sorted(RANDOM))
def test_random_operators_run_or_are_refused_by_name(op):
    graph = example(op)
    assert run(emitted(graph, 21), feeds_for(graph))
    with pytest.raises(ModelError, match=f"{op}.*opset=21"):
        emitted(example(op), 22)


def test_fp16_halves_the_weights_and_keeps_float32_at_the_interface():
    def dense():
        return graph_of(lambda g, x: g.Gemm(x, weights(64, 64), weights(64)), x=(-1, 64))

    half = assert_right(dense(), 15, "fp16", 1e-3)
    assert half.ByteSize() < 0.55 * emitted(dense()).ByteSize()
    assert {port.type.tensor_type.elem_type for port in (*half.graph.input, *half.graph.output)} == {
        onnx.TensorProto.FLOAT
    }


@pytest.mark.parametrize("scale", [1e6, 1e-9])
def test_fp16_keeps_a_weight_that_it_would_overflow_or_flush(scale):
    assert_right(graph_of(lambda g, x: g.MatMul(x, weights(4, 4) * scale), x=(1, 4)), 17, "fp16")


def test_uint8_is_qdq_with_static_shapes(tmp_path):
    calibration = samples(tmp_path / "c.npz", image=weights(8, 4, 8, 8))
    model = onnx.load(
        convert(cnn(tmp_path / "m.onnx", batch="N"), "--precision", "uint8", "--calibration", calibration)
    )
    makers = {name: node.op_type for node in model.graph.node for name in node.output}
    assert {makers[name] for node in model.graph.node if node.op_type == "Conv" for name in node.input} == {
        "DequantizeLinear"
    }
    assert [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim] == [1, 4, 8, 8]


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
def test_a_batch_that_cannot_stay_free_is_noted_or_if_asked_for_refused(tmp_path, target):
    text = "(float[N,4] x) => (float[1,4] y) { y = Reshape(x, shape) }"
    words = "convert", source(tmp_path / "m.onnx", text, shape=[1, 4]), "--to", target, "-o", tmp_path / "out"
    noted, refused = command(*words), command(*words, "--inputs", "x=None,4")
    assert (noted.status, "the batch is 1" in noted.err) == (0, True)
    assert (refused.status, "cannot stay dynamic" in refused.err, "Reshape" in refused.err) == (1, True, True)


def test_run_explains_wrong_inputs_without_onnxruntimes_internals(tmp_path):
    artifact = convert(cnn(tmp_path / "m.onnx"))
    with pytest.raises(ModelError, match="the inputs are 'image', but 'picture' were given"):
        modelbuild.run(artifact, {"picture": 0}, raw=True)
    with pytest.raises(ModelError, match="onnxruntime cannot run it: Invalid rank"):
        modelbuild.run(artifact, {"image": np.zeros(3)}, raw=True)
