"""Names, inferred inputs and outputs, and what is said of nodes that cannot be read."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from tests.support.graphdefs import const, node, placeholder, read, written
from tests.support.graphs import ops, run_graph

X = placeholder("x", [None, 4])


def labels(values):
    return [value.label for value in values]


def refusal(path, **request):
    with pytest.raises(ModelError) as caught:
        read(path, **request)
    return str(caught.value)


def test_inputs_and_outputs_are_inferred_in_file_order(tmp_path):
    path = written(
        tmp_path,
        node("zeta", "Add", "x", "bias"),
        X,
        placeholder("unused", [1]),
        placeholder("bias", [4]),
        const("version_number", 2, "int32"),
        const("axis", 1, "int32"),
        node("halves", "Split", "axis", "x", num_split=2),
        node("init", "NoOp"),
    )
    graph = read(path)
    assert labels(graph.feeds) == ["x", "bias"]
    assert labels(graph.fetches) == ["zeta", "halves", "halves:1"]
    assert labels(read(path, outputs=["zeta"], keep_constants=True).fetches) == ["zeta", "version_number"]


def test_names_come_out_as_they_were_written(tmp_path):
    graph = read(written(tmp_path, X, node("y", "Relu", "x:0")), inputs={"x:0": [2, 4]}, outputs=["y:0"])
    assert labels([*graph.feeds, *graph.fetches]) == ["x:0", "y:0"]


def test_a_cut_hides_all_that_lies_before_it(tmp_path):
    path = written(
        tmp_path,
        placeholder("wav", [], "string"),
        node("decoded", "DecodeWav", "wav"),
        node("y", "Relu", "decoded:1"),
    )
    assert ops(read(path, inputs={"decoded:1": [1, 3]})) == ["Relu"]


def test_a_default_is_taken_unless_the_user_feeds_it(tmp_path):
    path = written(
        tmp_path, X, const("two", 2), node("gain", "PlaceholderWithDefault", "two"), node("y", "Mul", "x", "gain")
    )
    ones = {"x": np.ones((1, 4), np.float32)}
    assert run_graph(read(path), ones)["y"].max() == 2
    assert run_graph(read(path, constants={"gain": 3}), ones)["y"].max() == 3
    assert labels(read(path, inputs={"gain": []}).feeds) == ["gain", "x"]


def test_a_chain_deeper_than_pythons_stack_is_read(tmp_path):
    chain = [node(f"n{index}", "Identity", f"n{index - 1}" if index else "x") for index in range(3000)]
    assert labels(read(written(tmp_path, X, *chain)).fetches) == ["n2999"]


def test_all_faults_are_named_at_once_and_their_followers_are_not(tmp_path):
    path = written(
        tmp_path,
        X,
        node("first", "Digamma", "x"),
        node("between", "Relu", "first"),
        node("second", "Lgamma", "between"),
        node("leaky", "LeakyRelu", "x", alpha=0.1, beta=2.0),
        node("y", "Add", "second", "leaky"),
    )
    message = refusal(path)
    assert "Digamma 'first'" in message
    assert "Lgamma 'second'" in message
    assert "LeakyRelu 'leaky': the attribute 'beta' is not supported" in message
    assert "between" not in message


def test_a_graph_with_variables_is_told_to_be_frozen(tmp_path):
    path = written(
        tmp_path,
        X,
        node("weight", "VariableV2"),
        node("bias", "VarHandleOp"),
        node("bias/read", "ReadVariableOp", "bias"),
        node("y", "AddN", "x", "weight", "bias/read"),
    )
    message = refusal(path)
    assert message.startswith("the graph is not frozen")
    assert "VariableV2 'weight'" in message
    assert "VarHandleOp 'bias'" in message


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("y", "Relu", "lost")], "'lost': other nodes read it"),
        ([node("y", "Add", "x", "z"), node("z", "Relu", "y")], "depends on its own result"),
        ([node("y", "Relu", "x"), node("y", "Tanh", "x")], "two nodes are named 'y'"),
        ([node("y", "Relu", "z:1"), node("z", "Relu", "x")], "output 1 is not supported"),
        ([node("y", "Conv2D", "x", "x")], "lacks the attribute 'strides', 'padding'"),
        ([node("y", "Reshape", "x", "x")], "must be known at build time"),
    ],
)
def test_a_malformed_graph_is_refused(nodes, message, tmp_path):
    assert message in refusal(written(tmp_path, X, *nodes), outputs=["y"])
