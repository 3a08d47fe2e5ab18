"""Several models in one LiteRT artifact, through every builder and command."""

import json
import shutil
import subprocess
import sys
from zipfile import ZipFile

import numpy as np
import pytest

import modelbuild
from tests.support.checking import check_file, command, samples, source
from tests.support.graphs import weights
from tests.support.project import Project

pytest.importorskip("ai_edge_litert")

WEIGHTS = weights(64, 64) / 8
MODELS = 'short, long = (env.Model(f"build/{n}", "m.onnx", inputs={"x": [1, n, 64]}%s) for n in (2, 5))\n'
RUNNER = """import os, sys, numpy, modelbuild
artifact, inputs, outputs = sys.argv[1:]
results = modelbuild.run(artifact, numpy.load(inputs), raw=True, signature=os.environ["MODELBUILD_SIGNATURE"])
numpy.savez(outputs, **results)
"""


def both(options="", model_options=""):
    return MODELS % model_options + f'made = env.LiteRT("out/m", {{"short": short, "long": long}}{options})\n'


def project_in(folder, body):
    project = Project(folder, body)
    source(project / "m.onnx", "(float[1,n,64] x) => (float[1,n,64] y) { m = MatMul(x, w) y = Tanh(m) }", w=WEIGHTS)
    return project


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    shipping = 'env.EmbedModel("out/model", made)\nenv.ModelRelease("all.zip", made)\nenv.ModelReport("all.html", made)'
    project = project_in(tmp_path_factory.mktemp("signatures"), both() + shipping)
    project.build()
    return project


def test_each_signature_runs_and_the_weights_are_stored_once(built):
    artifact = built / "out/m.tflite"
    assert artifact.stat().st_size < 1.2 * WEIGHTS.size * 4
    for signature, length in ((None, 2), ("short", 2), ("long", 5)):
        x = weights(1, length, 64)
        y = modelbuild.run(artifact, {"x": x}, signature=signature)["y"]
        np.testing.assert_allclose(y, np.tanh(x @ WEIGHTS), atol=1e-5)
    with pytest.raises(modelbuild.ModelError, match=r"'medium'.*'short', 'long'"):
        modelbuild.run(artifact, {"x": x}, signature="medium")


def test_the_manifest_and_the_check_file_cover_every_signature(built):
    manifest = json.loads((built / "out/m.tflite.json").read_text())
    assert {name: each["inputs"][0]["shape"][1] for name, each in manifest["signatures"].items()} == {
        "short": 2,
        "long": 5,
    }
    assert (manifest["format"], manifest["inputs"]) == (1, manifest["signatures"]["short"]["inputs"])
    verdict = check_file(built / "out/m.tflite")
    assert (verdict["passed"], list(verdict["outputs"])) == (True, ["short/y", "long/y"])


def test_the_release_and_the_report_name_every_signature(built):
    provenance = json.loads(ZipFile(built / "all.zip").read("provenance.intoto.json"))
    described = provenance["predicate"]["buildDefinition"]["externalParameters"]["m.tflite"]
    assert described["options"]["signatures"]["long"]["inputs"] == {"x": [1, 5, 64]}
    assert [entry["name"] for entry in described["sources"]] == ["m.onnx"]
    assert all(f"m.tflite ({name})" in (built / "all.html").read_text() for name in ("short", "long"))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_the_header_has_tables_for_every_signature(built, tmp_path):
    body = 'printf("%s %d", model_long_signature, (int)model_long_inputs[0].elements); return model_short_state_count;'
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "model.h"\nint main(void) {{ {body} }}\n')
    subprocess.run(["cc", "-I", built / "out", "-o", tmp_path / "main", tmp_path / "main.c"], check=True)
    assert subprocess.check_output([tmp_path / "main"], text=True) == "long 320"


def test_the_commands_take_a_signature(built):
    artifact, long = built / "out/m.tflite", ("--signature", "long", "--json")
    assert command("run", artifact, *long).json["outputs"]["y"]["shape"] == [1, 5, 64]
    assert command("inspect", artifact, *long).json["macs"] == 5 * 64 * 64
    assert command("diff", artifact, artifact, *long).json["costs"]["macs"]["new"] == 5 * 64 * 64
    found = command("check", artifact, built / "m.onnx", "--artifact-signature", "long", "--layers", "--json").json
    assert (found["passed"], found["signature"], found["outputs"]["y"]["compared"] % 320) == (True, "long", 0)
    assert found["by_layer"]["layers"]


def test_a_change_to_one_model_leaves_the_steps_of_the_other(tmp_path):
    project = project_in(tmp_path, both())
    project.build()
    project.declare(both().replace("(2, 5)", "(2, 6)"))
    assert sorted(project.build().steps) == ["Check"] * 3 + ["Frontend", "Fuse", "LiteRT", "Reference"]
    assert not project.build().steps


def test_one_signature_that_fails_keeps_the_artifact_out(tmp_path):
    project = project_in(tmp_path, both(', budget={"macs": 3 * 64 * 64}'))
    assert "the signature 'long' of the litert artifact m.tflite is over its budget" in project.fails().log
    assert not (project / "out/m.tflite").exists()


def test_a_runner_is_told_the_signature(tmp_path):
    project = project_in(tmp_path, both(f', runner=[{sys.executable!r}, "runner.py"]', ', samples=f"{n}.npz"'))
    project.write("runner.py", RUNNER)
    for length in (2, 5):
        samples(project / f"{length}.npz", x=weights(1, length, 64))
    project.build()
    assert check_file(project / "out/m.tflite")["ran_on"]["kind"] == "runner"


def test_each_signature_is_calibrated_by_itself(tmp_path):
    project = project_in(tmp_path, both(', precision="int8"', ', calibration=f"{n}.npz"'))
    for length in (2, 5):
        samples(project / f"{length}.npz", x=weights(8, length, 64) * length / 5)
    assert project.build().steps.count("Quantize") == 2
    x = weights(1, 5, 64)
    y = modelbuild.run(project / "out/m.tflite", {"x": x}, signature="long")["y"]
    assert 1e-3 < np.abs(y - np.tanh(x @ WEIGHTS)).mean() < 3e-2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('env.NetDef("m", {"a": short})', "Only LiteRT artifacts have signatures"),
        ('env.LiteRT("m", {})', "the dict of signatures is empty"),
        ('env.LiteRT("m", {"a/b": short})', "a signature is called 'a/b', expected 1 to 64 ASCII letters"),
        ('env.LiteRT("m", {"a": short, "A": long})', "'a' and 'A' differ only in letter case"),
        ('env.LiteRT("m", {"a": "m.onnx", "b": "m.onnx"}, lock="m.lock")', "a lock belongs to one model"),
        ('env.ModelReport("m", {"a": short})', "the source is a dict"),
    ],
)
def test_a_call_that_cannot_be_meant_is_refused(tmp_path, call, message):
    assert message in project_in(tmp_path, MODELS % "" + call).fails().log
