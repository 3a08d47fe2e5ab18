import io

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.quantize.statistics import Statistics
from tests.support.graphs import feeds_for, graph_of, weights
from tests.support.quantizing import Bench


def profile(bench, name):
    return Statistics.read(bench.lock).by_name(bench.graph)[name]


def doubling(*dims):
    return graph_of(lambda g, x: g.Conv(x, 2 * np.eye(dims[1])[..., None, None], np.zeros(dims[1])), x=dims)


def test_each_channel_is_measured_over_all_samples(tmp_path):
    x = weights(5, 1, 2, 3, 4) * np.array([1, 50], np.float32).reshape(2, 1, 1) + 7
    bench = Bench(tmp_path, doubling(1, 2, 3, 4)).calibrate([{"x": sample} for sample in x], method="minmax")
    for got, reduce in zip(profile(bench, "y"), (np.min, np.max, np.mean, np.std), strict=True):
        np.testing.assert_allclose(got.ravel(), reduce(2 * x, (0, 1, 3, 4)), rtol=5e-3)


def test_a_percentile(tmp_path):
    x = np.linspace(0, 500, 10_000, dtype=np.float32).reshape(1, 1, 100, 100)
    bench = Bench(tmp_path, doubling(*x.shape)).calibrate([{"x": x}], method=95)
    assert profile(bench, "y").span == pytest.approx((50, 950), abs=1000 / 256)


def test_the_least_error_is_less_than_that_of_the_extremes(tmp_path):
    x = np.random.default_rng(0).laplace(size=(32, 1, 1, 256, 256)).astype(np.float32)
    bench = Bench(tmp_path, doubling(*x.shape[1:]))

    def error(method):
        low, high = profile(bench.calibrate([{"x": sample} for sample in x], method=method), "y").span
        step = (high - low) / 255
        return np.square(np.rint(np.clip(2 * x, low, high) / step) * step - 2 * x).mean()

    assert error("mse") < 0.8 * error("minmax")


def test_one_sample_leaves_room_for_others(tmp_path):
    def body(g, x):
        hidden = g.Relu(g.Gemm(x, weights(32, 16), weights(32)))
        return g.Gemm(hidden, weights(8, 32), weights(8))

    bench = Bench(tmp_path, graph_of(body, x=(1, 16)))

    def typical(method):
        qdq = bench.calibrate(1, method=method).quantize()
        return np.median([bench.sqnr(qdq, feeds_for(bench.graph, 1, seed)) for seed in range(10, 19)])

    assert typical("mse") > 25 > 15 > typical("minmax")


def test_headroom_stops_where_a_tensor_cannot_go(tmp_path):
    def body(g, x):
        y = g.Gemm(x, 9 * weights(8, 4), weights(8))
        return g.Clip(y, low=0, high=6), g.Sigmoid(y), g.Softmax(y, axis=1)

    bench = Bench(tmp_path, graph_of(body, x=(1, 4))).calibrate(2)
    assert [profile(bench, name).span for name in ("y0", "y1", "y2")] == [
        pytest.approx((0, top), abs=1e-3) for top in (6, 1, 1)
    ]


def test_state_is_carried_from_sample_to_sample(tmp_path):
    graph = graph_of(lambda g, x, sum_in: g.Add(x, sum_in), x=(1, 1), sum_in=(1, 1))
    graph.state = {"sum_in": "y"}
    bench = Bench(tmp_path, graph).calibrate([{"x": np.ones((1, 1))}] * 5, method="minmax")
    assert (profile(bench, "sum_in").span, profile(bench, "y").span) == ((0, 4), (1, 5))


def test_a_nan_that_reaches_an_output_is_traced_to_its_start(tmp_path):
    bench = Bench(tmp_path, graph_of(lambda g, x: g.Neg(g.name(g.Log(x), "logs")), x=(1, 2)))
    with pytest.raises(ModelError, match="'logs' is NaN on calibration sample 1"):
        bench.calibrate([{"x": np.ones((1, 2))}, {"x": -np.ones((1, 2))}])


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_alone(tmp_path, monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    Bench(tmp_path, doubling(1, 1, 2, 2)).calibrate(2)
    assert ("Calibrating" in screen.getvalue()) == is_terminal


def test_dead_channels_do_not_speak_for_live_ones(tmp_path):
    weight = weights(4, 3, 1, 1) * np.array([1, 1e-9, 1e-9, 1e-9]).reshape(-1, 1, 1, 1)
    bench = Bench(tmp_path, graph_of(lambda g, x: g.Conv(x, weight, np.full(4, 1e-4)), x=(1, 3, 32, 32)))
    seen, chosen = (profile(bench.calibrate(1, method=method), "y").span[1] for method in ("minmax", "mse"))
    assert seen < chosen < 1.5 * seen
