"""Returning the most sensitive layers to float, and keeping that choice in the lock."""

import json
from functools import partial

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph.files import write_graph
from modelbuild.quantize.statistics import Statistics
from tests.support.graphs import feeds_for, graph_of, run_graph, weights
from tests.support.project import Project
from tests.support.quantizing import Bench, nodes
from tests.support.transformers import LENGTH, WIDTH, encoder, fragile, layer, layer_norm, sentences


def in_float(qdq):
    return [layer.result.label for layer in nodes(qdq, "Gemm") if not layer.operands[1].quant_params]


def test_only_the_layer_at_fault_returns_to_float(tmp_path):
    bench = Bench(tmp_path, fragile()).calibrate()
    qdq = bench.quantize("onnx", calibration=[bench.samples])
    assert in_float(qdq) == qdq.metadata.float_layers == ["fragile"]
    assert bench.sqnr(qdq) > 25 > 14 > bench.sqnr(bench.quantize("onnx"))


def test_tighter_limits_take_more_layers_but_never_all(tmp_path):
    bench = Bench(tmp_path, encoder()).calibrate(sentences(16))

    def outcome(**limits):
        qdq = bench.quantize("onnx", calibration=[bench.samples], limits=limits)
        return len(in_float(qdq)), bench.sqnr(qdq, sentences(1)[0])

    (usual, usual_sqnr), (tight, tight_sqnr), (hopeless, _) = outcome(), outcome(min_sqnr=37), outcome(min_sqnr=90)
    assert usual == hopeless == 0 < tight < 12
    assert tight_sqnr > 36 > usual_sqnr


def test_another_model_is_tried_only_if_its_estimated_noise_is_high(tmp_path, monkeypatch):
    def body(g, x, offset):
        weight = weights(16, 16) - weights(16, 16).mean(1, keepdims=True)
        hidden = layer(g, "fragile", "Gemm", g.Add(x, offset), weight, np.zeros(16))
        return layer(g, "last", "Gemm", g.Relu(hidden), weights(8, 16), weights(8))

    noisy = Bench(tmp_path, graph_of(partial(body, offset=200.0), x=(4, 16))).calibrate()
    assert noisy.quantize("onnx", calibration=[noisy.samples]).metadata.float_layers == ["fragile"]

    monkeypatch.setattr("modelbuild.stages.quantize.AccuracyControl", None)
    plain = Bench(tmp_path, graph_of(partial(body, offset=0.1), x=(4, 16))).calibrate()
    assert in_float(plain.quantize("onnx", calibration=[plain.samples])) == []


def test_labels_that_nearly_tie_return_no_layer_to_float(tmp_path):
    def body(g, x):
        hidden = layer(g, "first", "Gemm", layer_norm(g, x, np.ones(WIDTH)), weights(WIDTH, WIDTH), np.zeros(WIDTH))
        twins = np.repeat(weights(4, WIDTH), 2, 0) + 0.01 * weights(8, WIDTH)
        return g.ArgMax(layer(g, "last", "Gemm", g.Tanh(g.Mul(hidden, 0.1)), twins, np.zeros(8)), axis=1)

    bench = Bench(tmp_path, graph_of(body, x=(64, WIDTH))).calibrate(8)
    qdq, feeds = bench.quantize("onnx", calibration=[bench.samples]), feeds_for(bench.graph, seed=1)
    assert in_float(qdq) == []
    assert np.mean(run_graph(qdq, feeds)["y"] == run_graph(bench.graph, feeds)["y"]) < 0.95


def with_trials(bench, *trials):
    fields = {"target": "onnx", "options": {"precision": "uint8"}, "limits": {}}
    lines = "".join(f"#+ trial {json.dumps(fields | trial)}\n" for trial in trials)
    bench.lock.write_text(bench.lock.read_text().replace("\ntensor", f"{lines}\ntensor", 1))
    return bench


def test_each_artifact_takes_its_own_trial_from_the_lock(tmp_path):
    bench = with_trials(
        Bench(tmp_path, fragile()).calibrate(),
        {"float_layers": ["fragile"]},
        {"float_layers": ["fragile", "first"], "limits": {"min_sqnr": 35}},
        {"float_layers": ["last"], "target": "litert"},
    )
    assert in_float(bench.quantize("onnx")) == ["fragile"]
    assert in_float(bench.quantize("onnx", limits={"min_sqnr": 35})) == ["first", "fragile"]
    assert in_float(bench.quantize("netdef")) == []


@pytest.mark.parametrize(("layers", "message"), [(["gone"], "keeps 'gone' in float"), ([1], "damaged at line")])
def test_a_trial_that_does_not_fit(tmp_path, layers, message):
    with pytest.raises(ModelError, match=message):
        with_trials(Bench(tmp_path, fragile()).calibrate(), {"float_layers": layers}).quantize("onnx")


def test_the_lock_alone_gives_the_same_bytes_and_the_report_names_the_layer(tmp_path):
    script = """
model = env.Model("build/m", "m.onnx", {})
env.ModelReport("out/report.html", env.Onnx("out/m", model, precision="uint8", check={}))
env.NetDef("out/cpu", model, precision="uint8", check=False)
"""
    project = Project(tmp_path, script.format('calibration="x.npy"', True))
    write_graph(fragile(), project / "m.onnx")
    np.save(project / "x.npy", weights(8, LENGTH, WIDTH))
    assert "in float, to meet the tolerance" in project.build().log
    built = project.contents("out/m.onnx", "out/cpu.data")
    assert "In float, to meet the tolerance" in (project / "out/report.html").read_text()

    project.declare(script.format('calibration="x.npy", lock="m.lock"', True))
    project.build("lock-models")
    assert [trial.target for trial in Statistics.read(project / "m.lock").trials] == ["netdef", "onnx"]

    project.declare(script.format('lock="m.lock"', False))
    (project / "x.npy").unlink()
    assert "Quantize" in project.build("all-models").steps
    assert project.contents("out/m.onnx", "out/cpu.data") == built
