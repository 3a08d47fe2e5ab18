"""TensorFlow as the reference: whole models, cuts, and what it must not run."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.stages import prepare
from tests.support.graphdefs import CASES, case_arrays, const, node, placeholder, read, written
from tests.support.graphs import assert_close, feeds_for, run_graph
from tests.support.sources import reference

pytest.importorskip("tensorflow")

FLOAT = {"type": 1}


@pytest.mark.parametrize(
    "source",
    [
        "batchnorm_global/model.pb",
        "keras_lstm_frozen/model.pb",
        "lstm_v1_loop/model.pb",
        "nchw_network/model.pb",
        "saved_model/saved_model",
        "text_format/model.pbtxt",
    ],
)
def test_it_gives_the_recorded_outputs(source):
    inputs, outputs = case_arrays((CASES / source).parent)
    assert_close(reference("tensorflow", CASES / source, list(inputs), list(outputs)).run(inputs), outputs)


def test_a_saved_model_is_cut_inside_its_function_call(tmp_path):
    source = CASES / "saved_model/saved_model"
    prepare.run(source=source, frontend="tensorflow", prepared=tmp_path / "frozen.pb")
    call = "StatefulPartitionedCall/StatefulPartitionedCall"
    inputs, outputs = {f"{call}/Conv2D:0": [1, 5, 7, 4]}, [f"{call}/Mean", "scores"]
    graph = read(tmp_path / "frozen.pb", inputs=inputs, outputs=outputs)
    feeds = feeds_for(graph)
    assert_close(reference("tensorflow", source, list(inputs), outputs).run(feeds), run_graph(graph, feeds))


def test_an_operator_that_tensorflow_lacks_may_lie_before_the_cut(tmp_path):
    nodes = [node("custom", "MyDecoder"), placeholder("gain", []), node("y", "Mul", "custom:1", "gain", T=FLOAT)]
    path = written(tmp_path, *nodes)
    framework = reference("tensorflow", path, ["custom:1", "gain"], ["y"])
    assert framework.run({"custom:1": np.float32([1, 2]), "gain": np.float32(3)})["y"].tolist() == [3, 6]
    with pytest.raises(ModelError, match=r"TensorFlow cannot load it: .*MyDecoder"):
        reference("tensorflow", path, ["gain"], ["y"])


def test_a_graph_that_touches_files_is_not_run(tmp_path):
    nodes = [const("x", 1), node("dump", "WriteFile", "x", "x"), node("y", "Neg", "x", "^dump", T=FLOAT)]
    with pytest.raises(ModelError, match="WriteFile 'dump': the node reaches outside"):
        reference("tensorflow", written(tmp_path, *nodes), [], ["y"])


def test_placeholders_that_only_an_untaken_branch_or_an_assertion_reads_need_no_feed(tmp_path):
    nodes = [
        *(placeholder("x", [2]), placeholder("noise", [None]), placeholder("label", [], "string")),
        const("training", False, "bool"),
        *(node(f"{name}_if", "Switch", name, "training", T=FLOAT) for name in ("x", "noise")),
        node("noisy", "AddV2", "x_if:1", "noise_if:1", T=FLOAT),
        node("either", "Merge", "x_if", "noisy", T=FLOAT, N=2),
        placeholder("valid", [], "bool"),
        node("invalid", "LogicalNot", "valid"),
        node("guard", "Assert", "invalid", "label", T={"list": {"type": [7]}}),
        node("y", "Neg", "either", "^guard", T=FLOAT),
    ]
    path = written(tmp_path, *nodes)
    assert reference("tensorflow", path, ["x"], ["y"]).run({"x": np.float32([1, 2])})["y"].tolist() == [-1, -2]


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16", "bfloat16"])
@pytest.mark.parametrize("exported", [False, True])
def test_16_bit_arithmetic_is_widened_as_the_frontend_widens_it(tmp_path, policy, exported):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    x = keras.Input([8], name="x")
    y = keras.layers.Dense(4, dtype=policy)(keras.layers.Dense(16, "tanh", dtype=policy)(x) * 0.7)
    model, source = keras.Model(x, y), tmp_path / ("saved" if exported else "model.keras")
    model.export(source, verbose=False) if exported else model.save(source)
    prepare.run(source=source, frontend="tensorflow", prepared=tmp_path / "frozen.pb")
    graph = read(tmp_path / "frozen.pb")
    feeds = feeds_for(graph)
    framework = reference("tensorflow", source, list(feeds), [value.label for value in graph.fetches])
    assert_close(framework.run(feeds), run_graph(graph, feeds))
    assert framework.description.endswith("widened to float32")
