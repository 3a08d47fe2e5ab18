from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from modelbuild.check import excitation
from modelbuild.check.excitation import declared_distributions
from modelbuild.check.expected import Expected
from modelbuild.check.random_inputs import Between, Integers, random_samples
from modelbuild.check.references.choice import ReferenceModel
from modelbuild.check.trials import expect, random_values
from modelbuild.graph import Builder
from tests.support.graphs import graph_of, weights


def calls(graph, samples=None):
    with TemporaryDirectory() as folder:
        return list(expect(ReferenceModel((), graph), samples, "samples", Path(folder, "expected")).calls())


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
        expect(ReferenceModel((), graph_of(lambda g, x: g.Neg(x), **{name: (-1, 2)})), None, "", tmp_path / file)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    ((feeds, results),) = Expected.read(tmp_path / "a").calls(3)
    np.testing.assert_array_equal(-feeds[name], results["y"].reshape(3, 2))


def fed(graph, name="x"):
    return np.array([call.feeds[name] for call in calls(graph)])


def with_integers(body, element=np.int32):
    g = Builder()
    g.output(body(g, g.input("x", (1, 200), element)), "y")
    return g.finish()


@pytest.mark.parametrize(
    ("body", "element", "ends"),
    [
        (lambda g, x: g.Cast(x, to="float32"), np.uint8, (0, 255)),
        (lambda g, x: g.Cast(x, to="float32"), np.int8, (-128, 127)),
        (lambda g, x: g.Equal(x, 900), np.int32, (0, 901)),
        (lambda g, x: g.Add(x, 1), np.int32, (0, 510)),
        (lambda g, x: g.Sub(1.0, g.Cast(x, to="float32")), np.int32, (0, 1)),
        (lambda g, x: g.Gather(weights(40, 2), g.Mul(x, 2), axis=0), np.int32, (0, 15)),
    ],
    ids=["uint8", "int8", "compared", "unknown", "mask", "computed index"],
)
def test_random_integers_cover_their_range(body, element, ends):
    drawn = fed(with_integers(body, element))
    assert (drawn.min(), drawn.max()) == ends


def test_random_integers_meet_the_number_that_they_are_compared_with():
    assert (fed(with_integers(lambda g, x: g.Equal(x, 9000))) == 9000).any()


def test_the_first_layers_show_that_a_model_takes_pixels():
    drawn = fed(graph_of(lambda g, x: g.Tanh(g.Div(g.Sub(x, 120.0), 60.0)), x=(1, 500)))
    assert drawn.mean() == pytest.approx(120, abs=5)
    assert 50 < drawn.std() < 90


def test_larger_inputs_are_tried_until_an_output_moves():
    assert any(call.results["y"].any() for call in calls(graph_of(lambda g, x: g.Greater(g.Abs(x), 30.0), x=(1, 50))))


def test_random_pictures_still_differ_when_they_are_averaged():
    means = fed(graph_of(lambda g, x: g.Relu(x), x=(1, 3, 64, 64))).mean(axis=(-1, -2))
    assert means.std() > 0.1  # white noise gives 0.02


@pytest.mark.parametrize(
    ("options", "ends"),
    [({"preprocess": {"mean": [100], "scale": [0.5]}}, (-50, 77.5)), ({"ranges": {"x": [3, 7]}}, (3, 7))],
)
def test_declared_ranges_are_filled_and_kept_to(options, ends):
    graph = graph_of(lambda g, x: g.Relu(x), x=(1, 3, 16, 16))
    drawn = np.array(
        [sample["x"] for sample in islice(random_samples(graph, declared_distributions(graph, **options)), 8)]
    )
    assert ends[0] <= drawn.min() <= drawn.max() <= ends[1]
    assert np.ptp(drawn) > 0.99 * (ends[1] - ends[0])


def test_a_classifier_gets_the_inputs_on_which_it_is_least_sure():
    graph = graph_of(lambda g, x: g.Softmax(g.Mul(g.Abs(x), 30.0), axis=1), x=(1, 4))
    assert np.median([call.results["y"].max() for call in calls(graph)]) < 0.95


def test_a_declared_range_of_indices_keeps_to_their_table():
    graph = with_integers(lambda g, x: g.Gather(weights(40, 2), x, axis=0))
    assert declared_distributions(graph, ranges={"x": [2.5, 1e30]}) == {"x": Integers(3, 39)}


def test_pixels_are_tried_before_small_positive_inputs_where_the_model_is_defined(monkeypatch):
    tried = []
    monkeypatch.setattr(excitation, "random_samples", lambda g, d: tried.append(d["x"]) or random_samples(g, d))
    calls(graph_of(lambda g, x: g.Relu(g.Sub(g.Abs(x), 50.0)), x=(1, 50)))
    assert tried[-1] == Between(0, 255)
    assert Between(0.01, 1) not in tried


def test_small_positive_inputs_are_still_tried_if_no_others_move_an_output():
    def within_0_and_1(g, x):
        least, most = g.ReduceMin(x, axes=(1,)), g.ReduceMax(x, axes=(1,))
        return g.Mul(g.Relu(least), g.Relu(g.Sub(1.0, most)))

    assert all(call.results["y"].all() for call in calls(graph_of(within_0_and_1, x=(1, 50))))
