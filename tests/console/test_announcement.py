import re

import numpy as np
import pytest

from modelbuild.check.verdict import Verdict
from tests.support.checking import check_file, cnn, command, samples, source, unary
from tests.support.graphs import weights
from tests.support.toy import naming_weights


def announced(build):
    return sorted(re.findall(r"^Built (\S+): ", build.log, re.M))


def line_for(model, *flags):
    done = command("convert", model, "--to", "onnx", "-o", model.with_name("out"), *flags)
    assert done.status == 0, done.err
    (line,) = re.findall(r"^Built .*", done.err, re.M)
    return line


def test_scons_tells_once_of_each_artifact_that_it_builds_or_fetches(toy):
    project = toy(
        "CacheDir('cache'); env.NetDef('out/a', 'a.onnx'); env.Barracuda('out/b', 'b.onnx', check=False)", a=1
    )
    project.write("b.onnx", naming_weights("b.bin"))
    project.write("b.bin", "w" * 50_000)
    first = project.build("-j4")
    assert announced(first) == ["out/a.pb", "out/b.nn"]
    assert "(source 50.0 kB), not checked\n" in first.log
    assert announced(project.build()) == []
    project.build("-c")
    assert announced(project.build("-n")) == []
    fetched = project.build()
    assert (fetched.steps, announced(fetched)) == ([], ["out/a.pb", "out/b.nn"])
    project.write("a.onnx", "2")
    assert project.build("-s").log == ""


def test_locking_names_the_lock(toy):
    project = toy("env.Model('m', 'a.onnx', calibration='s.npy', lock='a.lock')", a="weights")
    project.write("s.npy", "sample")
    assert "Wrote a.lock" in project.build("lock-models").log


def test_a_classifiers_line_has_the_check_files_figures(tmp_path):
    model, data = cnn(tmp_path / "m.onnx"), samples(tmp_path / "s.npz", image=weights(6, 4, 8, 8))
    line = line_for(model, "--precision", "uint8", "--calibration", data)
    figures, size = check_file(tmp_path / "out.onnx")["outputs"]["scores"], (tmp_path / "out.onnx").stat().st_size
    assert f"out.onnx: {size / 1000:.1f} kB (source {model.stat().st_size / 1000:.1f} kB), " in line
    assert f"max error {figures['max_error']:.1e}, cosine {figures['cosine']:.4f}, top-1 agreement " in line
    assert "checked on 6 calibration samples in onnxruntime" in line
    assert re.search(r"max error [^,]+, (weakly )?checked on \d+ random inputs", line_for(model))


def test_a_mask_has_no_top1_anywhere_and_a_limit_on_it_is_called_idle(tmp_path):
    model = source(tmp_path / "m.onnx", unary("y = Sigmoid(x)", "1,1,8,8", "float[1,1,8,8]"))
    data, artifact = samples(tmp_path / "s.npz", x=weights(4, 1, 8, 8)), tmp_path / "out.onnx"
    line = line_for(model, "--samples", data, "--check", "min_top1_agreement=0.9")
    assert ("top-1" in line, "weakly checked" in line) == (False, True)
    assert check_file(artifact)["outputs"]["y"]["top1_agreement"] is None
    assert "min_top1_agreement tests nothing" in check_file(artifact)["weak"][0]
    assert "top-1" not in command("check", artifact, model).out


def test_labels_are_only_counted(tmp_path):
    model = source(tmp_path / "m.onnx", unary("y = ArgMax<axis=1>(x)", result="int64[1,1]"))
    assert re.search(r"B\), 100% of integers equal, (weakly )?checked", line_for(model))
    assert re.search(r"output +equal\ny +100.0%", command("check", tmp_path / "out.onnx", model).out)
    assert Verdict.read(tmp_path / "out.onnx.check.json").outputs["y"].figures.labels


@pytest.mark.parametrize(("name", "fails"), [("scores", True), ("embedding", False)])
def test_only_a_classifier_is_held_to_its_top_entry(tmp_path, name, fails):
    text = f"(float[1,8] x) => (float[1,8] {name}) {{ {name} = Mul(x, w) }}"
    wrong, right = (source(tmp_path / f"{i}.onnx", text, w=np.r_[w, np.ones(7)]) for i, w in enumerate((0.1, 1)))
    line_for(wrong, "--no-check")
    data = samples(tmp_path / "s.npz", x=weights(8, 8) + np.r_[9, np.zeros(7)])
    assert ("top class differs" in command("check", tmp_path / "out.onnx", right, "--samples", data).out) == fails
