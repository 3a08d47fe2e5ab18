"""A wrong artifact is made by converting another model than the one that it is checked against."""

import json
from pathlib import Path

import numpy as np
import pytest

from modelbuild.base.errors import Fault, ModelError
from modelbuild.check.verdict import Verdict
from tests.support.checking import check_file, cnn, command, convert, samples, source, unary, verdict
from tests.support.graphs import weights


@pytest.mark.parametrize("target", ["onnx", "netdef", "barracuda"])
def test_the_check_file_says_what_was_compared_with_what(tmp_path, target):
    report = check_file(convert(cnn(tmp_path / "m.onnx"), to=target))
    assert report["passed"]
    assert report["reference"]["kind"] == "source"
    assert "onnxruntime" in report["reference"]["description"]
    assert report["limits"] == {"max_error": 1e-3}
    assert report["outputs"]["scores"]["max_error"] < 1e-5


def test_a_failure_names_the_output_and_the_first_bad_layer_and_leaves_no_artifact(tmp_path):
    flags = "--to", "netdef", "--precision", "fp16", "--check", "max_error=1e-7"
    done = command("convert", cnn(tmp_path / "m.onnx"), "-o", tmp_path / "m", *flags)
    assert done.status == 1
    assert "output 'scores': the error is" in done.err
    assert "first bad layer is 'first'" in done.err
    assert not (tmp_path / "m.pb").exists()
    assert not check_file(tmp_path / "m.pb")["passed"]


def test_nan_fails_and_the_report_is_still_json(tmp_path):
    found = verdict(tmp_path, unary("a = Abs(x) y = Sqrt(a)"), unary("y = Sqrt(x)"))
    assert "NaN" in found["outputs"]["y"]["problems"][0]


def test_a_wrong_shape_fails(tmp_path):
    found = verdict(tmp_path, unary("y = Relu(x)"), unary("r = Relu(x) y = Transpose(r)", result="float[8,1]"))
    assert found["outputs"]["y"]["problems"] == ["the shape is [8, 1], expected [1, 8]"]


def test_a_manifest_that_misstates_a_shape_fails(tmp_path):
    model = source(tmp_path / "m.onnx", unary("y = Relu(x)", "2,4", "float[2,4]"))
    manifest = Path(f"{convert(model)}.json")
    entries = json.loads(manifest.read_text())
    entries["outputs"][0]["artifact_shape"] = [4, 2]
    manifest.write_text(json.dumps(entries))
    done = command("check", manifest.with_suffix(""), model)
    assert done.status == 1
    assert "its manifest says [4, 2]" in done.out


def test_a_damaged_artifact_fails(tmp_path):
    model = cnn(tmp_path / "m.onnx")
    artifact = convert(model, to="netdef")
    artifact.with_suffix(".data").write_bytes(b"short")
    done = command("check", artifact, model, "--layers")
    assert done.status == 1
    assert "truncated" in done.out


def test_a_free_batch_is_tried_with_several_distinct_rows(tmp_path):
    mixing = unary("m = ReduceMax<axes=[0]>(x) y = Add(x, m)", "N,8", "float[N,8]")
    one = samples(tmp_path / "one.npz", x=weights(1, 8))
    found = verdict(tmp_path, unary("y = Add(x, x)", "N,8", "float[N,8]"), mixing, "--samples", one)
    assert found["samples"] == {"origin": "samples", "count": 1, "batches": [1, 3]}
    assert not found["passed"]


def test_a_target_that_binds_the_batch_is_tried_at_one(tmp_path):
    assert check_file(convert(cnn(tmp_path / "m.onnx", batch="N"), to="netdef"))["samples"]["batches"] == [1]


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
def test_state_is_carried_over_several_steps(tmp_path, target):
    cell = "(float[1,8] x, float[1,8] h) => (float[1,8] y) {{ kept = {}(h) y = Add(x, kept) }}".format
    options = {"built_with": ["--state", "h=y"], "to": target}
    assert verdict(tmp_path, cell("Tanh"), cell("Tanh"), **options)["passed"]
    assert not verdict(tmp_path, cell("Tanh"), cell("Relu"), **options)["passed"]  # alike while the state is zero


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
def test_random_outputs_are_listed_and_the_others_compared(tmp_path, target):
    policy = (
        "(float[1,8] x) => (float[1,8] y, float[1,8] z) {{ y = {}(x) n = RandomNormalLike(x) z = Add(y, n) }}".format
    )
    found = verdict(tmp_path, policy("Tanh"), policy("Tanh"), to=target)
    assert (found["passed"], list(found["outputs"]), list(found["not_compared"])) == (True, ["y"], ["z"])
    assert not found["shapes_only"]
    assert not verdict(tmp_path, policy("Tanh"), policy("Relu"), to=target)["passed"]


def test_a_check_with_nothing_but_random_outputs_says_so(tmp_path):
    model = source(tmp_path / "m.onnx", unary("y = RandomUniformLike(x)"))
    built = command("convert", model, "--to", "onnx", "-o", tmp_path / "out")
    assert (built.status, "compares no numbers" in built.err) == (0, True)
    assert check_file(tmp_path / "out.onnx")["shapes_only"]
    assert Verdict.read(tmp_path / "out.onnx.check.json").shapes_only
    done = command("check", tmp_path / "out.onnx", model, "--layers")
    assert done.out.endswith("no numbers were compared\n")
    assert "No layer could be compared" in done.out
    assert "passed" not in done.out


def test_a_form_that_another_back_end_gets_wrong_fails(tmp_path, monkeypatch):
    hazard = Fault("first", "Conv2D", "Burst reads past the row")
    monkeypatch.setattr("modelbuild.targets.barracuda.loader.find_hazards", lambda worker, release: [hazard])
    done = command("convert", cnn(tmp_path / "m.onnx"), "--to", "barracuda", "-o", tmp_path / "m")
    assert done.status == 1
    assert "Conv2D 'first': Burst reads past the row" in done.err


@pytest.mark.parametrize(
    ("decision", "result", "x"),
    [
        ("y = ArgMax<axis=1>(v)", "int64[1,1]", [0.0, 1.0, 0.5, 1.0 - 1e-6]),
        ("y = ArgMin<axis=1>(v)", "int64[1,1]", [5.0, 1.0 + 1e-6, 3.0, 1.0]),
        ("y = Floor(v)", "float[1,4]", [0.5, 1.5, 2.5, 3.0 - 1e-6]),
        ("y = Cast<to=6>(v)", "int32[1,4]", [0.5, 1.5, 2.5, 3.0 - 1e-6]),
        ("y = Sign(v)", "float[1,4]", [1.0, -1.0, 1.0, -1e-6]),
        ("y = Greater(v, zero)", "bool[1,4]", [1.0, -1.0, 1.0, -1e-6]),
    ],
)
def test_a_near_tie_may_fall_either_way_but_no_clear_decision(tmp_path, decision, result, x):
    def passes(error):
        right, wrong = (unary(f"v = Add(x, {bias}) {decision}", "1,4", result) for bias in ("zero", "error"))
        inputs = samples(tmp_path / "x.npz", x=[x, [1.5, 2.5, 1.75, 0.25]])
        found = verdict(tmp_path, right, wrong, "--samples", inputs, zero=0.0, error=error)
        return found["passed"], found["outputs"]["y"]["near_ties"]

    assert passes([0, 0, 0, 1e-5]) == (True, 1)
    assert not passes([0, 0, 3.0 if "Max" in decision else -3.0, 0])[0]


def test_exact_ties_are_not_excused(tmp_path):
    right, wrong = (unary(f"r = Relu(x) y = {op}(r, zero)", result="bool[1,8]") for op in ("Greater", "GreaterOrEqual"))
    assert not verdict(tmp_path, right, wrong, zero=0.0)["passed"]


def test_a_saturated_sigmoid_is_held_to_an_absolute_error(tmp_path):
    model = source(tmp_path / "m.onnx", unary("low = Sub(x, far) y = Sigmoid(low)"), far=15.0)
    inputs = "--samples", samples(tmp_path / "x.npz", x=weights(2, 8))
    found = command("check", convert(model, to="netdef"), model, *inputs, "--layers", "--json").json
    assert (found["passed"], found["by_layer"]["first_bad"]) == (True, None)
    assert found["outputs"]["y"]["near_ties"]


def test_a_sum_that_cancels_is_held_to_the_rounding_of_its_terms(tmp_path):
    def passes(error):
        centred = "m = ReduceMean(x) c = Sub(x, m) r = ReduceMean(c) y = Add(r, {})".format
        right, wrong = (unary(centred(bias), "1,999", "float[1,1]") for bias in ("zero", "error"))
        return verdict(tmp_path, right, wrong, zero=0.0, error=error)["passed"]

    assert passes(2e-8)
    assert not passes(1e-5)


def test_a_reference_that_is_nan_throughout_proves_nothing(tmp_path):
    undefined = unary("a = Abs(x) e = Exp(a) n = Neg(e) y = Sqrt(n)")
    assert "NaN throughout" in verdict(tmp_path, undefined, undefined)["outputs"]["y"]["problems"][0]


def test_limits_are_added_to_the_defaults(tmp_path):
    artifact = convert(cnn(tmp_path / "m.onnx"), "--precision", "fp16", "--check", "min_sqnr=20")
    assert check_file(artifact)["limits"] == {"max_error": 3e-2, "min_sqnr": 20}


def test_a_source_in_float16_gets_that_precisions_limit(tmp_path):
    text = unary("h = Cast<to=10>(x) p = MatMul(h, w) y = Cast<to=1>(p)")
    model = source(tmp_path / "m.onnx", text, w=weights(8, 8).astype(np.float16))
    assert check_file(convert(model))["limits"] == {"max_error": 3e-2}


def test_uint8_goes_by_the_source_with_samples_and_without(tmp_path):
    model, lock = cnn(tmp_path / "m.onnx"), ("--lock", tmp_path / "m.lock", "--precision", "uint8")
    calibration = samples(tmp_path / "c.npz", image=weights(12, 4, 8, 8))
    report = check_file(convert(model, *lock, "--calibration", calibration, "--write-lock", to="netdef"))
    assert (report["reference"]["kind"], report["limits"]) == ("source", {"min_cosine": 0.98})
    assert report["samples"] == {"origin": "calibration", "count": 8, "batches": [1]}
    done = command("convert", model, "--to", "netdef", "-o", tmp_path / "locked", *lock)
    report = check_file(tmp_path / "locked.pb")
    assert report["reference"]["kind"] == "source"
    assert "how much accuracy quantizing costs" in report["weak"][0]
    assert report["weak"][0].replace("`samples`", "--samples") in done.err


def test_the_first_check_file_format_still_opens(tmp_path):
    stored = Path(__file__).parents[1] / "data/check/format-1.check.json"
    opened = Verdict.read(stored)
    assert opened.passed
    assert opened.outputs["scores"].figures.max_error < opened.limits["max_error"]
    (tmp_path / "newer.json").write_text(stored.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(ModelError, match="newer modelbuild"):
        Verdict.read(tmp_path / "newer.json")


def test_a_tie_of_two_labels_excuses_no_third(tmp_path):
    right, wrong = (unary(f"v = Add(x, {b}) y = ArgMax<axis=1>(v)", "1,4", "int64[1,1]") for b in ("zero", "error"))
    inputs = samples(tmp_path / "x.npz", x=[[10, 0, 0, 9.999]])
    assert verdict(tmp_path, right, wrong, "--samples", inputs, zero=0.0, error=[0, 0, 0, 0.01])["passed"]
    assert not verdict(tmp_path, right, wrong, "--samples", inputs, zero=0.0, error=[0, 20.0, 0, 0])["passed"]


def test_an_offset_of_all_scores_makes_no_tie(tmp_path):
    right, wrong = (unary(f"v = Add(x, {b}) y = ArgMax<axis=1>(v)", "1,3", "int64[1,1]") for b in ("zero", "error"))
    inputs = samples(tmp_path / "x.npz", x=[[1000.5, 1000, 999]])
    assert not verdict(tmp_path, right, wrong, "--samples", inputs, zero=0.0, error=[0, 1.0, 0])["passed"]


def test_files_that_are_no_samples_are_named(tmp_path):
    (tmp_path / "samples").mkdir()
    samples(tmp_path / "samples/a.npz", image=weights(2, 4, 8, 8))
    (tmp_path / "samples/b.heic").write_bytes(b"")
    flags = "--to", "onnx", "-o", tmp_path / "out", "--samples", tmp_path / "samples"
    assert (
        "left out of the check, as neither arrays nor images: 'b.heic'"
        in command("convert", cnn(tmp_path / "m.onnx"), *flags).err
    )


def test_int8_weights_on_random_inputs_is_a_weak_check(tmp_path):
    model = source(tmp_path / "m.onnx", unary("y = MatMul(x, w)", "1,64", "float[1,64]"), w=weights(64, 64))
    (reason,) = check_file(convert(model, "--precision", "int8-weights"))["weak"]
    assert reason.startswith("random inputs cannot show how much accuracy quantizing costs")
    inputs = samples(tmp_path / "x.npz", x=weights(8, 64))
    assert check_file(convert(model, "--precision", "int8-weights", "--samples", inputs))["weak"] == []
