import numpy as np
import onnx
import pytest

from modelbuild import ModelError
from modelbuild.graph import QuantParams, Source, decompositions
from modelbuild.graph.examples import example
from modelbuild.graph.files import read_graph, serialized, write_graph
from modelbuild.graph.shapes import at_batch
from modelbuild.graph.table import OPERATORS
from tests.support.graphs import feeds_for, graph_of, run_graph, weights


def reread(graph, folder, runnable=True):
    write_graph(graph, folder / "graph.onnx", runnable=runnable)
    return read_graph(folder / "graph.onnx")


@pytest.mark.parametrize("op", sorted(OPERATORS))
def test_each_operator_is_valid_onnx_and_comes_back_the_same(op, tmp_path):
    graph = example(op)
    outputs = run_graph(graph, feeds_for(graph, batch=2))
    declared = [(at_batch(value.dims, 2), value.element) for value in graph.fetches]
    assert [(array.shape, array.dtype) for array in outputs.values()] == declared
    for runnable in (True, False):
        again = reread(graph, tmp_path, runnable)
        assert b"".join(serialized(again)) == b"".join(serialized(graph))
        assert repr(again) == repr(graph)  # which tells a list from a tuple


def test_sources_state_facts_and_the_free_batch_survive(tmp_path):
    def body(g, x):
        g.sources = (Source("é/layer", "Activation"),)
        return g.Reshape(g.Relu(x), shape=(-2, 2))

    graph = graph_of(body, x=(-1, 4))
    graph.state, graph.metadata.constants = {"x": "y"}, {"why": [1]}
    again = reread(graph, tmp_path)
    assert (again.state, again.metadata.constants, again.fetches[0].dims) == ({"x": "y"}, {"why": [1]}, (-2, 2))
    assert next(iter(again)).sources == (("é/layer", "Activation"),)


def test_large_weights_are_mapped(tmp_path):
    graph = graph_of(lambda g, x: decompositions.dense(g, x, g.constant(weights(64, 64))), x=(1, 64))
    weight = next(iter(reread(graph, tmp_path))).operands[1].array
    assert not weight.flags.writeable
    assert (weight == weights(64, 64)).all()


def test_weights_on_a_grid_are_stored_as_codes(tmp_path):
    quant_params, codes = QuantParams(np.float32([0.1, 0.3]), np.uint8([128, 7]), axis=0), np.uint8([[0, 255], [3, 9]])
    graph = graph_of(
        lambda g, x: decompositions.dense(g, x, g.constant(quant_params.dequantize(codes), quant_params=quant_params)),
        x=(1, 2),
    )
    weight = next(iter(reread(graph, tmp_path))).operands[1]
    assert (weight.quant_params.quantize(weight.array) == codes).all()
    assert [node.op_type for node in onnx.load(tmp_path / "graph.onnx").graph.node] == ["DequantizeLinear", "Gemm"]


def test_composites_with_equal_bodies_share_a_function():
    def body(g, x):
        return g.ChannelShuffle(g.Swish(g.MaxPool(g.Swish(g.ChannelShuffle(x, group=2)), kernel_shape=(2, 2))), group=3)

    model = onnx.load_from_string(b"".join(serialized(graph_of(body, x=(1, 6, 3, 3)))))
    assert [function.name for function in model.functions] == ["ChannelShuffle", "Swish", "ChannelShuffle_2"]


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_damaged_graph_is_refused(keep, tmp_path):
    content = b"".join(serialized(example("Conv")))
    (tmp_path / "graph.onnx").write_bytes(content[: int(len(content) * keep)])
    with pytest.raises(ModelError, match="build again"):
        read_graph(tmp_path / "graph.onnx")
