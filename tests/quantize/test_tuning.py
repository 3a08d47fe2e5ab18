"""Tuning a model that misses its limits, and keeping the outcome in the lock."""

import json
from dataclasses import replace

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.quantize.statistics import Statistics
from modelbuild.quantize.tensor_statistics import TensorStatistics
from modelbuild.quantize.tuning.outcome import UNTUNED
from modelbuild.quantize.tuning.ranges import Histogram
from modelbuild.stages.quantize import Quantization
from tests.support.graphs import feeds_for, graph_of, run_graph, weights
from tests.support.quantizing import TARGETS, Bench, nodes, span, sqnr
from tests.support.transformers import layer

HOPELESS = {"min_sqnr": 90}
UNEVEN = np.float32([60, 1, 0.2, 0.1] * 2)


def inverted_residual(g, x, activation="HardSwish"):
    """Its activation has one loud channel in four, and all matter alike."""
    x = layer(g, "expand", "Conv", x, weights(8, 3, 1, 1) * UNEVEN.reshape(-1, 1, 1, 1), np.zeros(8))
    (x,) = g.apply(activation, x)
    x = g.name(x, "activation")
    return layer(g, "project", "Conv", x, weights(4, 8, 3, 3) / UNEVEN.reshape(-1, 1, 1), np.zeros(4), pads=[1] * 4)


def block(folder, samples=16, **options):
    return Bench(folder, graph_of(lambda g, x: inverted_residual(g, x, **options), x=(1, 3, 8, 8))).calibrate(samples)


def quantization(bench, target="hexagon", **keywords):
    return Quantization(bench.fused, target, TARGETS[target], bench.lock, **keywords)


def trial_of(bench, target="hexagon", limits=HOPELESS):
    return quantization(bench, target, calibration=[bench.samples], limits=limits).trial()


def locked(bench, trial, target="hexagon", **changes):
    """The QDQ graph and the notes that a lock with this trial gives, with no samples."""
    trials = [trial._replace(tuning=replace(trial.tuning, **changes))]
    bench.lock.write_text(replace(Statistics.read(bench.lock), trials=trials).text())
    return quantization(bench, target, limits=trial.limits).outcome()


@pytest.mark.parametrize("activation", ["HardSwish", "Swish"])
def test_gates_give_quiet_channels_their_levels(tmp_path, activation):
    bench = block(tmp_path, activation=activation)
    feeds, quick = feeds_for(bench.graph, 1), bench.sqnr(bench.quantize("hexagon"))
    assert not nodes(bench.quantize("hexagon", calibration=[bench.samples]), activation)
    assert sqnr(bench.run("hexagon", feeds)["y"], run_graph(bench.graph, feeds)["y"]) > 24 > 14 > quick


def correlated(random, dims):
    """Inputs that are nearly the same in every channel, and everywhere in a picture."""
    return np.float32(random.normal(size=(dims[0], 1, 1, 1)[: len(dims)]) + 0.03 * random.normal(size=dims))


@pytest.mark.parametrize(
    ("target", "op", "dims", "kernel", "attrs"),
    [
        *((target, "Gemm", (16, 200), (8, 200), {}) for target in TARGETS),
        ("onnx", "Conv", (1, 32, 6, 6), (8, 16, 2, 3), {"group": 2, "dilations": (2, 1)}),
    ],
)
def test_rounding_errors_cancel_on_inputs_that_move_together(tmp_path, target, op, dims, kernel, attrs):
    weight, random = weights(*kernel) / 20, np.random.default_rng(0)
    weight.reshape(8, -1)[:, :4] = 10, -10, -10, 10  # which leaves the others a few levels
    graph = graph_of(lambda g, x: layer(g, "only", op, x, weight, np.zeros(8), **attrs), x=dims)
    bench = Bench(tmp_path, graph).calibrate([{"x": correlated(random, dims)} for _ in range(24)])
    trial, unseen = trial_of(bench, target), {"x": correlated(random, dims)}

    def error(**changes):
        (node,) = nodes(locked(bench, trial, target, biases={}, **changes)[0], op)
        rounded = graph_of(lambda g, x: g.apply(op, x, node.operands[1].array, np.zeros(8), **attrs)[0], x=dims)
        return np.square(run_graph(rounded, unseen)["y"] - run_graph(graph, unseen)["y"]).mean()

    assert error() < error(feedback={}) / 4


def test_adapted_int8_weights_cannot_saturate_a_pair_of_products(tmp_path):
    random = np.random.default_rng(0)
    graph = graph_of(lambda g, x: layer(g, "only", "Gemm", x, 1 + weights(64, 33) / 300, np.zeros(64)), x=(16, 33))
    bench = Bench(tmp_path, graph).calibrate([{"x": correlated(random, (16, 33))} for _ in range(4)])
    pushy = "f39/" * (33 * 32 // 2 // 3)  # every error is passed on twice over
    weight = nodes(locked(bench, trial_of(bench, "onnx"), "onnx", feedback={"only 1": pushy})[0], "Gemm")[0].operands[1]
    rows = weight.quant_params.quantize(weight.array).astype(int)
    assert rows.max() > 65
    assert np.abs(rows[:, :-1:2] + rows[:, 1::2]).max() <= 128


def test_a_range_loses_only_the_end_that_is_rarely_reached():
    values = np.append(np.random.default_rng(0).uniform(-1, 1, 1 << 20), 2)
    histogram = Histogram(TensorStatistics.between(-1, 2, 1), 255)
    histogram.add(values)
    assert histogram.best_shares(1) == [1, 0.5]
    assert histogram.best_shares(4096) == [1, 1]


def test_a_locked_range_is_narrowed(tmp_path):
    bench = block(tmp_path, 4)
    trial = trial_of(bench)
    whole, half = (
        span(nodes(locked(bench, trial, ranges=ranges)[0], "Conv")[1].operands[0])[1]
        for ranges in ({}, {"activation": [1.0, 0.5]})
    )
    assert half == pytest.approx(whole / 2, rel=0.01)


def test_the_bias_makes_up_for_a_plain_background(tmp_path):
    picture = np.full((1, 4, 16, 16), 0.4, np.float32)  # which rounds to 0
    picture[:, 0] = 255
    weight = np.float32([0, 1, 1, 1]).reshape(1, 4, 1, 1)
    bench = Bench(tmp_path, graph_of(lambda g, x: g.Conv(x, weight, [0.0]), x=picture.shape))
    trial = trial_of(bench.calibrate([{"x": picture}] * 12))
    assert run_graph(locked(bench, trial)[0], {"x": picture})["y"] == pytest.approx(1.2, abs=0.02)
    assert run_graph(locked(bench, trial, biases={})[0], {"x": picture})["y"].max() < 0.1


def test_the_lock_alone_gives_the_same_bytes_as_any_number_of_threads(tmp_path, monkeypatch):
    bench = block(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    trial = trial_of(bench)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    bench.quantize("hexagon", calibration=[bench.samples], limits=HOPELESS)
    built = bench.qdq.read_bytes()
    assert any("tuned, to meet the tolerance" in note for note in locked(bench, trial)[1])
    bench.quantize("hexagon", limits=HOPELESS)
    assert bench.qdq.read_bytes() == built


def test_tuning_never_sees_the_samples_of_the_check(tmp_path):
    bench = block(tmp_path)
    before, samples = trial_of(bench).tuning, np.load(bench.samples)["x"]
    samples[:8] = -samples[:8]
    np.savez(bench.samples, x=samples)
    assert trial_of(bench).tuning == before != UNTUNED

    np.savez(bench.samples, x=samples[:11])
    _, notes = quantization(bench, calibration=[bench.samples]).outcome()
    assert notes == ["not tuned to meet the tolerance, which takes 12 calibration samples or more."]


def test_a_model_within_its_limits_is_not_tuned(tmp_path, monkeypatch):
    monkeypatch.setattr("modelbuild.stages.quantize.Search", None)
    trial = trial_of(block(tmp_path), limits={"min_cosine": 0.5, "min_top1_agreement": 0})
    assert "tuning" not in json.loads(trial.text())


def test_entries_for_another_quantization_are_left_out(tmp_path):
    bench = block(tmp_path, 4)
    stale = {"feedback": {"project 1": "AAAA", "expand 1": "?"}, "ranges": {"gone": [0.5, 0.5]}, "biases": {"0": [9]}}
    quick = bench.sqnr(bench.quantize("hexagon"))
    qdq, notes = locked(bench, trial_of(bench), **stale)
    assert bench.sqnr(qdq) == quick
    assert "measured for another quantization" in notes[0]


@pytest.mark.parametrize(
    "damage", [{"feedback": {"a": 1}}, {"ranges": {"a": [0.0, 1.0]}}, {"ranges": [1]}, {"biases": {"a": [2**40]}}]
)
def test_a_damaged_tuning(tmp_path, damage):
    bench = block(tmp_path, 1)
    with pytest.raises(ModelError, match="damaged at line"):
        locked(bench, trial_of(bench), **damage)
