"""Checking a detector's tail: ranks that nearly tie, and results whose length depends on the data."""

import json

import numpy as np
import pytest

import modelbuild
from modelbuild.runtime.manifest import Manifest
from modelbuild.shipping import embedded_header
from tests.support.checking import check_file, command, convert, samples, source, unary, verdict

_KEPT = """(float[1,4,4] boxes, float[1,1,4] scores) => (int64[kept,3] chosen, float[kept] best) {
    chosen = NonMaxSuppression(boxes, scores, most, overlap, least)
    index = Gather<axis=1>(chosen, two)
    flat = Reshape(scores, all)
    best = Gather(flat, index)
}"""
_BOXES = np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3], [5, 5, 6, 6]]])
_SCORES = np.float32([[[[0.9, 0.8, 0.7, 0.1]]], [[[0.1, 0.6, 0.2, 0.3]]], [[[0.1, 0.1, 0.2, 0.3]]]])


def detector(path, least=0.5):
    return source(path, _KEPT, most=[4], overlap=[0.5], least=[least], two=2, all=[-1])


@pytest.fixture
def inputs(tmp_path):
    return samples(tmp_path / "inputs.npz", boxes=[_BOXES] * 3, scores=_SCORES)


def test_ranks_that_nearly_tie_may_change_places_but_no_others(tmp_path):
    def passes(error):
        ranked = "v = Add(x, {}) top, i = TopK(v, k) y = Gather(labels, i)".format
        right, wrong = (unary(ranked(bias), "1,6", "float[1,4]") for bias in ("zero", "error"))
        inputs = samples(tmp_path / "x.npz", x=[[9, 5 + 3e-6, 5 + 2e-6, 5 + 1e-6, 5, 0], [1, 2, 3, 4, 5, 6]])
        labels = np.arange(6.0) * 10
        return verdict(tmp_path, right, wrong, "--samples", inputs, zero=0.0, error=error, k=[4], labels=labels)

    assert passes([0, 0, 0, 0, 1e-5, 0])["outputs"]["y"]["near_ties"] == 3
    assert passes([0, 0, 0, 0, 1e-5, 0])["passed"]
    assert not passes([0, 0, 0, 0, 0, 5.5])["passed"]


def test_a_padded_output_is_checked_against_the_source_and_trimmed_when_run(tmp_path, inputs):
    artifact = convert(detector(tmp_path / "m.onnx"), "--samples", inputs)
    assert (check_file(artifact)["reference"]["kind"], check_file(artifact)["weak"]) == ("source", [])
    for scores, indices in zip(_SCORES, ([0, 2], [1], []), strict=True):
        results = modelbuild.run(artifact, {"boxes": _BOXES, "scores": scores})
        assert list(results) == ["chosen", "best"]
        np.testing.assert_array_equal(results["chosen"][:, 2], indices)
        np.testing.assert_array_equal(results["best"], scores.ravel()[indices])


def test_the_manifest_and_the_header_name_the_count(tmp_path, inputs):
    artifact = convert(detector(tmp_path / "m.onnx"), "--samples", inputs)
    path = artifact.with_name("m.onnx.json")
    chosen, _, count = json.loads(path.read_text())["outputs"]
    assert (chosen["shape"], chosen["valid"]) == ([4, 3], {"axis": 0, "artifact_name": count["artifact_name"]})
    assert "valid" not in count
    assert Manifest.read(path).text() == path.read_text()
    assert f'{{"best", 0, "{count["artifact_name"]}"}},' in embedded_header.header("m", Manifest.read(path))


def test_another_count_fails_the_check(tmp_path, inputs):
    artifact = convert(detector(tmp_path / "wrong.onnx", least=0.25), "--no-check")
    assert command("check", artifact, detector(tmp_path / "right.onnx"), "--samples", inputs).status == 1
    assert command("check", artifact, tmp_path / "wrong.onnx", "--samples", inputs).status == 0


def test_run_keeps_each_sample_of_a_trimmed_output_apart(tmp_path, inputs):
    artifact = convert(detector(tmp_path / "m.onnx"), "--no-check")
    outputs = command("run", artifact, inputs, "--json").json["outputs"]
    assert [outputs[f"best/{sample}"]["shape"] for sample in range(3)] == [[2], [1], [0]]
    assert command("run", artifact, inputs).status == 0


_CROWDED = """(float[1,3,16,16] x) => (float[kept,4] y) {{
    logits = Conv(x, weight, bias)
    listed = Reshape(logits, all)
    scores = Sigmoid(listed)
    is_high = Greater(scores, least)
    high = Compress(scores, is_high)
    placed = Compress<axis=0>({boxes}, is_high)
    batched = Unsqueeze(placed, first)
    rows = Unsqueeze(high, first_two)
    chosen = NonMaxSuppression(batched, rows, most, overlap)
    index = Gather<axis=1>(chosen, two)
    y = Gather(placed, index)
}}"""


@pytest.mark.parametrize(("boxes", "weight", "passes"), [("right", 1, True), ("moved", 1, False), ("right", -1, False)])
def test_a_detector_whose_scores_all_nearly_tie_is_judged_on_its_own_scores(tmp_path, boxes, weight, passes):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 20, (256, 2))
    right, kernel = np.hstack([corners, corners + 5]), random.normal(size=(1, 3, 1, 1)) * 5e-5
    constants = {"right": right, "moved": right + 0.5, "bias": [-4.595], "least": 0.01, "overlap": [0.3]}
    constants |= {"most": [12], "all": [-1], "first": [0], "first_two": [0, 1], "two": 2}
    built = source(tmp_path / "built.onnx", _CROWDED.format(boxes=boxes), weight=kernel * weight, **constants)
    model = source(tmp_path / "m.onnx", _CROWDED.format(boxes="right"), weight=kernel, **constants)
    inputs = samples(tmp_path / "x.npz", x=random.normal(size=(4, 1, 3, 16, 16)))
    done = command("check", convert(built, "--no-check", to="barracuda"), model, "--samples", inputs, "--json")
    assert done.json["passed"] == passes
    assert done.json["outputs"]["y"]["near_ties"] or not passes
