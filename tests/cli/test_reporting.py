"""`run`, `inspect`, `diff` and `ops`."""

from pathlib import Path

import numpy as np
import pytest

import modelbuild
from tests.support.checking import cnn, command, convert, samples, source
from tests.support.graphs import weights

ROOT = Path(__file__).parents[2]


@pytest.fixture
def model(tmp_path):
    return cnn(tmp_path / "m.onnx")


def test_run_writes_each_samples_outputs(tmp_path, model):
    artifact, images = convert(model, to="netdef"), weights(3, 4, 8, 8)
    done = command("run", artifact, samples(tmp_path / "in.npz", image=images), "-o", tmp_path / "out.npz", "--json")
    wanted = np.concatenate([modelbuild.run(artifact, {"image": image[None]})["scores"] for image in images])
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["scores"], wanted)
    assert done.json["outputs"]["scores"] == {"shape": [3, 4], "dtype": "float32", "values": wanted.tolist()}


def test_run_takes_the_artifacts_own_layout_when_raw_or_without_a_manifest(tmp_path, model):
    artifact = convert(model, to="netdef")
    inputs = samples(tmp_path / "in.npz", image=weights(1, 8, 8, 4))
    refused = command("run", artifact, inputs)
    assert (refused.status, "in.npz" in refused.err) == (1, True)
    raw = command("run", artifact, inputs, "--raw")
    Path(f"{artifact}.json").unlink()
    assert raw == command("run", artifact, inputs)
    assert "scores  float32[1, " in raw.out


@pytest.mark.parametrize("flags", [(), ("--raw",)])
def test_run_carries_state_from_sample_to_sample(tmp_path, flags):
    model = source(tmp_path / "m.onnx", "(float[1,1] x, float[1,1] h) => (float[1,1] y) { y = Add(x, h) }")
    artifact = convert(model, "--state", "h=y", to="barracuda")
    inputs = samples(tmp_path / "in.npz", x=np.reshape([1, 2, 3], (3, 1, 1, 1) if flags else (3, 1)))
    assert np.ravel(command("run", artifact, inputs, "--json", *flags).json["outputs"]["y"]["values"]).tolist() == [
        1,
        3,
        6,
    ]


def test_run_prints_nan_as_null_and_never_writes_over_its_input(tmp_path):
    artifact = convert(source(tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { y = Sqrt(x) }"))
    inputs = samples(tmp_path / "in.npz", x=[-1, 4])
    assert command("run", artifact, inputs, "--json").json["outputs"]["y"]["values"] == [None, 2]
    assert command("run", artifact, inputs, "-o", inputs).status == 2
    assert list(np.load(inputs)) == ["x"]


def test_inspect_an_artifact(model):
    artifact = convert(model, to="netdef")
    found = command("inspect", artifact, "--json").json
    assert found["inputs"] == [{"name": "image", "shape": [1, 8, 8, 4], "dtype": "float32"}]
    assert (found["operators"]["Conv2D"], found["macs"]) == (3, 29_696)
    assert found["bytes"] == artifact.stat().st_size + artifact.with_suffix(".data").stat().st_size
    shown = command("inspect", artifact, "--layers").out
    assert "29,696 multiply-adds" in shown
    assert f"an estimated {found['estimate']['cost']:,} arm64 instructions" in shown


def test_inspect_a_source_at_its_own_size_and_at_another(model):
    assert command("inspect", model, "--json").json["macs"] == 29_696
    found = command("inspect", model, "--inputs", "image=1,4,16,16", "--json").json
    assert (found["macs"], found["operators"]["Conv"], found["operators"]["Flatten"]) == (4 * 29_696, 3, 1)


def test_inspect_a_tensorflow_graph():
    found = command("inspect", ROOT / "tests/data/tensorflow/atrous_conv_bias/model.pb", "--json").json
    assert found["description"] == "source model (tensorflow)"
    assert {"Conv2D", "SpaceToBatchND"} <= set(found["operators"])


def test_names_cannot_steer_the_terminal(tmp_path):
    model = source(tmp_path / "m.onnx", '(float[2] "a\x1b[2J") => (float[2] y) { y = Relu("a\x1b[2J") }')
    assert r"'a\x1b[2J'" in command("inspect", model).out


@pytest.mark.parametrize("subcommand", ["run", "inspect", "diff"])
@pytest.mark.parametrize("target", ["netdef", "barracuda", "onnx"])
def test_a_truncated_file_is_at_fault_and_an_absent_one_is_a_wrong_call(model, subcommand, target):
    artifact = convert(model, "--no-check", to=target)
    words = [subcommand, *[artifact] * (2 if subcommand == "diff" else 1)]
    artifact.write_bytes(artifact.read_bytes()[:301])
    done = command(*words)
    assert (done.status, artifact.name in done.err) == (1, True)
    artifact.unlink()
    assert command(*words).status == 2


def test_a_folder_is_no_artifact(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [command(*words).status for words in (("run", "."), ("diff", ".", "."), ("check", ".", "."))] == [2, 2, 2]
    assert "SavedModel" in command("inspect", ".").err


def test_diff_of_equal_artifacts(model):
    done = command("diff", convert(model, name="a"), convert(model, name="b"))
    assert (done.status, "byte for byte" in done.out) == (0, True)


def test_diff_across_targets_and_precisions(model):
    old, new = convert(model), convert(model, "--precision", "fp16", to="netdef")
    found = command("diff", old, new, "--json").json
    assert found["interface"]["input image"]["new"] == "float32[1, 4, 8, 8] as float32[1, 8, 8, 4], axes [0, 2, 3, 1]"
    assert found["operators"]["Conv2D"] == {"old": 0, "new": 3}
    assert found["costs"]["weight_bytes"]["new"] < 0.6 * found["costs"]["weight_bytes"]["old"]
    assert 1e-6 < found["numbers"]["scores"]["max_error"] < 1e-2


def test_diff_of_new_weights_is_in_the_numbers_alone(tmp_path, model):
    retrained = cnn(tmp_path / "retrained.onnx", w3=weights(4, 8, 1, 1, seed=1))
    words = "diff", convert(model, to="netdef"), convert(retrained, to="netdef")
    found = command(*words, "--samples", samples(tmp_path / "in.npz", image=weights(5, 4, 8, 8)), "--json").json
    assert (found["identical"], found["interface"], found["operators"]) == (False, {}, {})
    assert (found["numbers"]["scores"]["compared"], found["numbers"]["scores"]["max_error"] > 0.1) == (20, True)
    assert "The same interface and operators." in command(*words).out


def test_diff_says_when_it_cannot_compare_numbers(model):
    done = command("diff", convert(model), convert(model, "--inputs", "image=1,4,6,6", name="small"))
    assert "float32[1, 4, 6, 6]" in done.out
    assert "not compared: their inputs differ" in done.out


def test_ops_of_one_target():
    columns = command("ops", "onnx", "--json").json["targets"]
    assert (columns["Onnx"]["LayerNormalization"], columns["Onnx 15"]["LayerNormalization"]) == ("native", "rewritten")


def test_the_page_of_operators_is_current():
    page = (ROOT / "docs/operators.md").read_text(encoding="utf-8")
    assert page == command("ops", "--markdown").out, "Run: modelbuild ops --markdown > docs/operators.md"
