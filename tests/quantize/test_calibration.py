import tracemalloc

import numpy as np
import pytest

from modelbuild.base import progress
from modelbuild.base.errors import ModelError
from modelbuild.quantize.calibration import calibrate
from modelbuild.quantize.observers import Observer
from modelbuild.quantize.samples import Samples
from modelbuild.quantize.statistics import Statistics
from modelbuild.quantize.tails import Tail
from modelbuild.runtime.session import Session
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


def test_progress_counts_each_sample_once(tmp_path):
    reports = []
    with progress.reporting_to(reports.append):
        Bench(tmp_path, doubling(1, 1, 2, 2)).calibrate(19)
    assert reports[-2:] == [progress.Report("measuring ranges", 19, 19, "samples"), progress.Report()]


def test_dead_channels_do_not_speak_for_live_ones(tmp_path):
    weight = weights(4, 3, 1, 1) * np.array([1, 1e-9, 1e-9, 1e-9]).reshape(-1, 1, 1, 1)
    bench = Bench(tmp_path, graph_of(lambda g, x: g.Conv(x, weight, np.full(4, 1e-4)), x=(1, 3, 32, 32)))
    seen, chosen = (profile(bench.calibrate(1, method=method), "y").span[1] for method in ("minmax", "mse"))
    assert seen < chosen < 1.5 * seen


@pytest.mark.parametrize("method", ["mse", "minmax", 99.9, 90])
def test_neither_the_cores_nor_the_order_of_the_samples_change_a_lock(tmp_path, monkeypatch, method):
    def body(g, x):
        hidden = g.Relu(g.Conv(x, weights(16, 3, 3, 3), weights(16)))
        return g.Gemm(g.Reshape(hidden, shape=(1, 16 * 18 * 18)), weights(4, 16 * 18 * 18), weights(4))

    graph = graph_of(body, x=(1, 3, 20, 20))
    samples = [feeds_for(graph, 1, seed) for seed in range(37)]
    texts = set()
    for threads, order in ((1, samples), (2, samples), (7, samples), (3, samples[::-1])):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        texts.add(Bench(tmp_path, graph).calibrate(order, method=method).lock.read_text())
    assert len(texts) == 1


def test_the_cores_do_not_change_a_quantized_graph(tmp_path, monkeypatch):
    def body(g, x):
        hidden = g.Relu(g.Conv(x, weights(200, 96, 3, 3), weights(200)))
        return g.Conv(hidden, weights(96, 200, 3, 3), weights(96))

    bench, files = Bench(tmp_path, graph_of(body, x=(1, 96, 6, 6))), set()
    for threads in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        bench.calibrate(9).quantize("onnx")
        files.add((bench.lock.read_bytes(), bench.qdq.read_bytes()))
    assert len(files) == 1


def test_the_samples_are_run_once(tmp_path, monkeypatch):
    runs, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda session, feeds: runs.append(1) or run(session, feeds))
    Bench(tmp_path, doubling(1, 4, 32, 32)).calibrate(20)
    assert len(runs) == 20


def test_memory_does_not_grow_with_the_samples(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    graph, peaks = doubling(1, 2, 32, 32), []
    for count in (512, 4096):
        np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((count, 2, 32, 32), np.float32))
        tracemalloc.start()
        calibrate(graph, Samples([tmp_path / "x.npy"], graph), "mse")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("dims", [(1, 3, 150, 150), (1, 20_000, 3), (2, 3, 5, 5), (1, 3)])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e4, 1), (7.7, 0), (0, 1e30)])
def test_moments_keep_the_digits_of_a_lock(dims, offset, scale):
    x = (offset + scale * np.random.default_rng(0).normal(size=(5, *dims))).astype(np.float32)
    observer = Observer(graph_of(lambda g, x: g.Neg(x), x=dims).feeds[0], len(x), "minmax", {})
    for batch in (x[:3], x[3:4], x[4:]):
        observer.add(observer.measure(list(batch), [0] * len(batch), {}))
    channels = np.moveaxis(x, 2 if len(dims) == 4 else -1, 0).reshape(3, -1).astype(np.float64)
    for got, reduce in zip(observer.extremes(), (np.min, np.max, np.mean, np.std), strict=True):
        np.testing.assert_allclose(got.ravel(), reduce(channels, 1), rtol=1e-9, atol=2e-5 * scale + 1e-12)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(4))
def test_a_tail_is_what_sorting_everything_gives(sign, seed):
    random = np.random.default_rng(seed)
    x = (random.laplace(size=(12, 5, 200)) * random.uniform(0, 3, (12, 5, 1))).round(seed).astype(np.float32)
    x[:, 0] = 0
    tail = Tail(sign, 0.02, channels=5, cells=200, samples=12)
    for batch in np.split(x, [1, 4, 5]):
        tail.add(batch, sign * (sign * batch).max((0, 2)), range(len(batch)))
    ordered = np.sort(sign * x.swapaxes(0, 1).reshape(5, -1))
    np.testing.assert_array_equal(sign * tail.innermost(), ordered[:, -49])
    excess = np.maximum(ordered - sign * tail.with_mean_excess(np.full(5, 1e-3))[:, None], 0).mean(1)
    np.testing.assert_allclose(excess, [0, 1e-3, 1e-3, 1e-3, 1e-3], rtol=1e-6)


@pytest.mark.parametrize("dims", [(1, 1, 64, 64), (1, 1)])
def test_a_percentile_of_too_many_values_to_keep(tmp_path, dims):
    x = np.random.default_rng(0).normal(size=(40 if len(dims) == 4 else 3000, *dims)).astype(np.float32)
    x[..., ::2] *= 3
    bench = Bench(tmp_path, graph_of(lambda g, x: g.Neg(x), x=dims))
    low, high = profile(bench.calibrate([{"x": sample} for sample in x], method=80), "x").span
    assert [np.mean(x < low), np.mean(x > high)] == pytest.approx([0.2, 0.2], rel=0.15)


def test_a_layer_between_quantized_tensors_is_measured_with_its_own_weights(tmp_path):
    def body(g, x):
        y = g.Conv(g.FakeQuantize(x, scale=1.0, zero_point=0), np.array([1e-3, 1]).reshape(2, 1, 1, 1), np.zeros(2))
        return g.FakeQuantize(g.name(y, "exact"), scale=1.0, zero_point=0)

    bench = Bench(tmp_path, graph_of(body, x=(1, 1, 2, 2)))
    bench.calibrate([{"x": np.full((1, 1, 2, 2), 100)}], method="minmax")
    assert profile(bench, "exact").high.ravel() == pytest.approx([0.1, 100])


@pytest.mark.parametrize("method", ["minmax", 99])
@pytest.mark.parametrize("mask", [0, -np.inf, np.inf])
def test_a_clamp_that_borrows_from_its_operand_has_its_own_statistics(tmp_path, method, mask):
    def body(g, x):
        masked = g.Add(x, np.where(np.arange(20) == 3, mask, 0.0))
        return g.Clip(g.name(g.Clip(masked, low=-1, high=7.7), "once"), low=0.5, high=3)

    x = weights(9, 1, 3, 20, 20) * np.float32([0.1, 1, 90]).reshape(3, 1, 1)
    bench = Bench(tmp_path, graph_of(body, x=x.shape[1:])).calibrate([{"x": sample} for sample in x], method=method)
    x[..., 3] += mask
    for name, bounds in (("once", (-1, 7.7)), ("y", (0.5, 3))):
        ordered = np.sort(x.clip(*bounds).swapaxes(0, 2).reshape(3, -1))
        cut = 36 if method == 99 and (name == "y" or not mask) else 0
        wanted = ordered[:, cut], ordered[:, -1 - cut], ordered.mean(1), ordered.std(1)
        np.testing.assert_allclose(np.reshape(list(profile(bench, name)), (4, 3)), wanted, rtol=5e-3, atol=1e-6)
