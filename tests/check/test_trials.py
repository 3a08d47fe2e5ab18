from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from modelbuild.check.expected import Expected
from modelbuild.check.references.choice import Original
from modelbuild.check.trials import expect, random_values
from modelbuild.graph import Builder
from tests.support.graphs import graph_of, weights


def calls(graph, samples=None):
    with TemporaryDirectory() as folder:
        return list(expect(Original((), graph), samples, "samples", Path(folder, "expected")).calls())


def test_random_indices_cover_the_table_and_stay_in_it():
    g = Builder()
    words = g.Reshape(g.input("words", (1, 200), np.int32), shape=(200,))
    g.output(g.Gather(weights(30, 4), g.Cast(words, to="int64"), axis=0), "y")
    fed = np.concatenate([call.feeds["words"] for call in calls(g.finish())])
    assert (fed.min(), fed.max(), fed.dtype) == (0, 29, np.int32)


def test_random_inputs_have_both_signs_unless_the_model_is_undefined_on_them():
    assert calls(graph_of(lambda g, x: g.Relu(x), x=(1, 50)))[0].feeds["x"].min() < 0
    assert all(np.isfinite(call.results["y"]).all() for call in calls(graph_of(lambda g, x: g.Log(x), x=(1, 50))))


def test_random_inputs_fill_a_quantized_inputs_range():
    fed = calls(graph_of(lambda g, x: g.FakeQuantize(x, scale=2.0, zero_point=55), x=(1, 500)))[0].feeds["x"]
    assert -110 <= fed.min() < -100
    assert 390 < fed.max() <= 400


def test_state_starts_from_the_first_sample_and_is_then_carried():
    graph = graph_of(lambda g, x, total: g.Add(x, total), x=(1,), total=(1,))
    graph.state["total"] = "y"
    sample = {"x": np.ones(1, np.float32), "total": np.full(1, 10, np.float32)}
    assert [call.results["y"].item() for call in calls(graph, [sample])] == [11, 12, 13, 14]


def test_chance_reaches_outputs_through_state():
    graph = graph_of(lambda g, x, h: [g.Relu(x), g.Tanh(h), g.RandomNormalLike(x)], x=(1,), h=(1,))
    graph.state["h"] = "y2"
    assert [value in random_values(graph) for value in graph.fetches] == [False, True, True]


def test_the_file_holds_any_name_and_has_the_same_bytes_each_time(tmp_path):
    name = "../about/é:0"
    for file in ("a", "b"):
        expect(Original((), graph_of(lambda g, x: g.Neg(x), **{name: (-1, 2)})), None, "", tmp_path / file)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    ((feeds, results),) = Expected.read(tmp_path / "a").calls(3)
    np.testing.assert_array_equal(-feeds[name], results["y"].reshape(3, 2))
