from pathlib import Path

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder, decompositions
from modelbuild.graph.files import read_graph
from modelbuild.stages import frontend, fuse
from modelbuild.targets.barracuda.model import Memory, Type
from modelbuild.targets.barracuda.spec import SPEC, Options
from tests.support.barracuda import Converted, assert_converts, every_setting
from tests.support.graphs import assert_close, feeds_for, graph_of, run_graph, weights
from tests.support.sources import onnx_file, read

HALLWAY = Path(__file__).parents[4] / "shared" / "corpus" / "mlagents_hallway_lstm"


def lstm(g, x, hidden, cell, seed):
    size = hidden.dims[1]
    return g.apply("LSTMCell", x, hidden, cell, weights(4 * size, x.dims[1] + size, seed=seed) / 3, weights(4 * size))


def two_lstms_and_a_gru():
    def body(g, x, h0, c0, h1, c1, h2):
        first = lstm(g, x, h0, c0, seed=0)
        second = lstm(g, first[0], h1, c1, seed=1)
        third = g.GRUCell(second[0], h2, weights(12, 8) / 3, weights(12))
        return *first, *second, third, g.Softmax(third, axis=1)

    graph = graph_of(body, x=(-1, 3), **dict.fromkeys(["h0", "c0", "h1", "c1", "h2"], (-1, 4)))
    graph.state |= {value.label: f"y{index}" for index, value in enumerate(graph.feeds[1:])}
    return graph


def policy(version_number, state=(-1, 8)):
    g = Builder()
    observation, memory = g.input("vector_observation", (-1, 3)), g.input("recurrent_in", state)
    cell, hidden = decompositions.split_evenly(g, decompositions.flatten(g, memory), 1, 2)
    hidden, cell = lstm(g, observation, hidden, cell, seed=0)
    g.output(g.LogSoftmax(hidden, axis=1), "action")
    g.output(g.Reshape(g.Concat(cell, hidden, axis=1), shape=state), "recurrent_out")
    g.output(g.constant(version_number), "version_number")
    g.output(g.constant(8), "memory_size")
    g.graph.state["recurrent_in"] = "recurrent_out"
    return g.finish()


@every_setting
def test_state_pairs_become_memories_that_carry_over_steps(options):
    graph, converted = two_lstms_and_a_gru(), Converted(two_lstms_and_a_gru(), **options)
    assert (list(converted.model.inputs), converted.model.outputs, converted.hazards) == (["x"], ["y5"], [])
    assert converted.model.memories == [Memory((1, 1, 1, 4), *pair) for pair in graph.state.items()]
    ours, theirs = {}, dict.fromkeys(graph.state, np.zeros((2, 4), np.float32))
    for step in range(3):
        x = {"x": weights(2, 3, seed=step)}
        got, wanted = converted.run(x | ours), run_graph(graph, x | theirs)
        assert_close(got, wanted, 1e-2 if "precision" in options else 1e-5)
        ours, theirs = ({read: side[written] for read, written in graph.state.items()} for side in (got, wanted))


def test_an_image_as_state_is_laid_out_alike_on_both_sides():
    def body(g, x, state):
        return g.Transpose(g.Add(g.Conv(state, weights(3, 3, 1, 1), weights(3)), x), perm=(0, 1, 3, 2))

    graph = graph_of(body, x=(1, 3, 4, 4), state=(1, 3, 4, 4))
    graph.state["state"] = "y"
    artifact = assert_converts(graph).artifact
    assert artifact.inputs[1].perm == artifact.outputs[0].perm


@pytest.mark.parametrize("options", [{"version": "2.0"}, {"precision": "fp16"}])
def test_an_unrolled_sequence_does_not_store_its_weights_for_each_step(options):
    def body(g, x):
        zeros = np.zeros((1, 1, 64))
        return g.apply(
            "LSTM", x, weights(1, 256, 64) / 8, weights(1, 256, 64, seed=1) / 8, weights(1, 512), zeros, zeros
        )

    converted = assert_converts(graph_of(body, x=(20, 1, 64)), **options)
    assert sum(dataset.values.size for layer in converted.model.layers for dataset in layer.datasets) < 2.1 * 256 * 128


@every_setting
def test_a_tensorflow_policy_gets_two_memories_and_keeps_its_constants(options):
    feeds = feeds_for(policy(2))
    wanted, converted = run_graph(policy(2), feeds), Converted(policy(2), profile="ml-agents", **options)
    wanted |= zip(["recurrent_out_c", "recurrent_out_h"], np.split(wanted["recurrent_out"], 2, axis=1), strict=True)
    assert_close(converted.run(feeds), wanted, 1e-2 if "precision" in options else 1e-5)
    assert (converted.model.inputs, converted.hazards) == ({"vector_observation": (-1, 1, 1, 3)}, [])
    assert converted.model.memories == [Memory((1, 1, 1, 4), f"recurrent_in_{h}", f"recurrent_out_{h}") for h in "ch"]
    loads = {
        layer.datasets[0].name: layer.datasets[0].values for layer in converted.model.layers if layer.type is Type.Load
    }
    assert (loads["version_number"].tolist(), loads["memory_size"].tolist()) == ([[[[2]]]], [[[[8]]]])


def test_a_pytorch_policy_keeps_plain_state_along_the_width():
    converted = assert_converts(policy(3, state=(-1, 1, 8)), profile="ml-agents", version="2.0")
    assert (converted.model.memories, converted.model.inputs["recurrent_in"]) == ([], (-1, 1, 8, 1))
    assert converted.artifact.outputs[1].artifact_shape == (-1, 1, 8, 1)


def test_a_state_without_halves_is_refused():
    graph = graph_of(lambda g, x: g.Tanh(x), recurrent_in=(-1, 5))
    graph.state["recurrent_in"] = "y"
    with pytest.raises(ModelError, match="two halves"):
        Converted(graph, profile="ml-agents")


@pytest.mark.skipif(not HALLWAY.exists(), reason="ML-Agents' Hallway policy is not at hand")
def test_the_hallway_policy_matches_tensorflow_over_three_steps(tmp_path):
    asked = SPEC.frontend_options(Options(profile="ml-agents"))
    frontend.run(sources=[HALLWAY / "model.pb"], graph=tmp_path / "graph.onnx", frontend="tensorflow", **asked)
    fuse.run(graph=tmp_path / "graph.onnx", fused=tmp_path / "fused.onnx")
    converted = Converted(read_graph(tmp_path / "fused.onnx"), profile="ml-agents", version="1.0")
    assert (set(converted.model.inputs), converted.hazards) == (
        {"vector_observation", "prev_action", "action_masks"},
        [],
    )
    with np.load(HALLWAY / "steps_inputs.npz") as inputs, np.load(HALLWAY / "steps_outputs.npz") as outputs:
        state = {"recurrent_in": inputs["recurrent_in@0"]}
        for step in range(3):
            got = converted.run(state | {name: inputs[f"{name}@{step}"] for name in converted.model.inputs})
            wanted = {key.removesuffix(f"@{step}"): outputs[key] for key in outputs if key.endswith(f"@{step}")}
            assert_close({name: got[name] for name in wanted}, wanted, 1e-4)
            state = {read: got[written] for read, written in converted.manifest.state.items()}
    assert (got["memory_size"], got["action_output_shape"]) == (256, 5)


@pytest.mark.parametrize("actions", ["continuous_actions", "discrete_actions", "action"])
def test_the_profile_keeps_every_output_of_a_recurrent_onnx_policy(tmp_path, actions):
    text = f"""(float[N, 2] obs_0, float[N, 2] recurrent_in) => (float[N, 2] {actions}, recurrent_out, value) {{
        recurrent_out = Add(obs_0, recurrent_in)
        {actions} = Tanh(recurrent_out)
        value = Neg(recurrent_out)
    }}"""
    graph = read(onnx_file(tmp_path, text), **SPEC.frontend_options(Options(profile="ml-agents")))
    assert [value.label for value in graph.fetches] == [actions, "recurrent_out", "value"]
    assert graph.state == {"recurrent_in": "recurrent_out"}
