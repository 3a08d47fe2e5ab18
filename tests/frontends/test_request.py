import numpy as np
import pytest

from tests.support.graphs import ops, run_graph
from tests.support.sources import onnx_file, read, refusal

AGENT = """(float[N, 2] x, float[N, 2] memory, int64 length) => (float[N, 2] y, float[N, 2] next, float[1] version) {
    hidden_1 = Relu(x)
    hidden_2 = Neg(hidden_1)
    real = Cast<to = 1>(length)
    y = Mul(hidden_2, real)
    next = Add(memory, hidden_1)
    version = Identity(three)
}"""


@pytest.fixture
def agent(tmp_path):
    return onnx_file(tmp_path, AGENT, three=np.float32([3]))


def labels(values):
    return [value.label for value in values]


def test_defaults_are_the_models_own(agent):
    graph = read(agent)
    assert labels(graph.feeds) == ["x", "memory", "length"]
    assert labels(graph.fetches) == ["y", "next", "version"]


def test_cut_keeps_only_what_lies_between(agent):
    graph = read(agent, inputs={"hidden_1": [5, 7]}, outputs=["hidden_2"])
    assert (labels(graph.feeds), ops(graph), graph.fetches[0].dims) == (["hidden_1"], ["Neg"], (5, 7))


def test_cut_at_an_inner_tensor_takes_its_type(tmp_path):
    model = onnx_file(tmp_path, "(float[2] x) => (int32[2] y) { whole = Cast<to = 6>(x) y = Neg(whole) }")
    assert read(model, inputs={"whole": [2]}).feeds[0].element == np.int32


def test_outputs_keep_the_order_asked_for_then_those_that_match(agent):
    graph = read(agent, outputs=["next", "hidden_2"], outputs_matching=r"hidden_\d")
    assert labels(graph.fetches) == ["next", "hidden_2", "hidden_1"]
    assert "no tensor" in refusal(agent, outputs_matching="hidden")
    assert "not a regular expression" in refusal(agent, outputs_matching="(")


def test_constant_takes_the_place_of_an_input(agent):
    graph = read(agent, constants={"length": 3}, outputs=["y"])
    assert run_graph(graph, {"x": np.float32([[1, -1]])})["y"].tolist() == [[-3, 0]]
    assert graph.metadata.constants == {"length": 3}


@pytest.mark.parametrize("constants", [{"length": 1.5}, {"memory": [1, 2, 3]}, {"memory": [[1], [2, 3]]}])
def test_constant_that_does_not_fit_is_refused(agent, constants):
    assert f"`constants` gives {next(iter(constants))!r}" in refusal(agent, constants=constants)


def test_state_adds_its_output_and_must_fit(agent):
    graph = read(agent, outputs=["y"], state={"memory": "next"})
    assert (labels(graph.fetches), graph.state) == (["y", "next"], {"memory": "next"})
    assert "types or shapes differ" in refusal(agent, state={"memory": "version"})


def test_profile_applies_only_where_the_model_has_such_tensors(agent):
    graph = read(
        agent,
        optional_outputs=["absent", "y"],
        optional_constants={"absent": 0, "length": 1},
        optional_state={"absent": "y", "memory": "next"},
        keep_constants=True,
    )
    assert (labels(graph.feeds), labels(graph.fetches)) == (["x", "memory"], ["y", "next", "version"])
    assert graph.state == {"memory": "next"}


def test_wrong_name_is_answered_with_the_right_ones(agent):
    assert "It declares 'x', 'memory', 'length'" in refusal(agent, inputs={"image": [1]})
    assert "'hidden_2'" in refusal(agent, outputs=["hiden_2"])
