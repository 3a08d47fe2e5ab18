"""`convert --depfile` and `--json`, and the CMake function of the manual."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from modelbuild.cli.depfile import rule
from tests.support.checking import cnn, command
from tests.support.graphs import weights
from tests.support.project import CHECKOUT, Project

NAMES = ["a b.png", "no#1.png", "$HOME.png", "12:30.png", "class=cat (1).png", "é.png", "back\\ slash.png"]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def run(*words, cwd):
    done = subprocess.run(words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def listed(depfile):
    return {os.path.relpath(name) for name in re.findall(r"^  (\S+)", Path(depfile).read_text(), re.M)}


def save_with_external_weights(path, **changed):
    path.with_name("face weights.bin").unlink(missing_ok=True)
    model = onnx.load(cnn(path, **changed))
    onnx.save(model, path, save_as_external_data=True, location="face weights.bin", size_threshold=0)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cnn(tmp_path / "m.onnx")
    return Project(tmp_path)


@needs("cmake", "ninja")
def test_with_the_manuals_cmake_function_only_what_was_read_rebuilds(tmp_path):
    function, call = re.findall(r"```cmake\n(.*?)```", (CHECKOUT / "docs/build-tools.md").read_text(), re.S)
    app = Project(tmp_path / "my app")
    app.write("modelbuild.cmake", function)
    app.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.20)\nproject(app NONE)\n{call}")
    launcher = f'PYTHONPATH={shlex.quote(str(CHECKOUT))} exec {shlex.quote(sys.executable)} -m modelbuild "$@"'
    app.write("modelbuild", f"#!/bin/sh\n{launcher}\n").chmod(0o755)
    (app / "models/photos/later").mkdir(parents=True)
    np.save(app / "models/photos/one.npy", np.float32(weights(4, 4, 8, 8)))
    save_with_external_weights(app / "models/face.onnx")
    run("cmake", "-GNinja", "-Bbuild", f"-DMODELBUILD={app / 'modelbuild'}", cwd=app.root)

    def converts():
        return "Built " in run("ninja", "-Cbuild", cwd=app.root)

    assert converts()
    (before,) = app.contents("build/assets/face.data")
    app.write("models/notes.txt", "beside the model, and not read")
    assert not converts()

    save_with_external_weights(tmp_path / "face.onnx", w3=weights(4, 8, 1, 1) / 2)
    app.add(tmp_path / "face weights.bin", "models/face weights.bin")
    assert converts()
    assert app.contents("build/assets/face.data") != [before]
    assert not converts()

    np.save(app / "models/photos/later/two.npy", np.float32(weights(1, 4, 8, 8)))
    assert "Generating assets/face.pb" in run("ninja", "-Cbuild", "-n", cwd=app.root)


@pytest.mark.parametrize("tool", [pytest.param(name, marks=needs(name)) for name in ("make", "ninja")])
@pytest.mark.parametrize("name", NAMES)
def test_make_and_ninja_read_each_name_as_it_was_meant(tmp_path, tool, name):
    project = Project(tmp_path)
    sample = project.write(name, "")
    project.write("out.d", rule("out", [str(sample), "SConstruct"]))
    project.write("Makefile", "out:\n\ttouch out\ninclude out.d\n")
    project.write("build.ninja", "rule r\n  command = touch out\n  depfile = out.d\nbuild out: r\n")
    for path in (sample, project / "SConstruct"):
        os.utime(path, (1, 1))
    run(tool, cwd=tmp_path)
    assert "touch out" not in run(tool, cwd=tmp_path)
    os.utime(sample, (2**32, 2**32))
    assert "touch out" in run(tool, cwd=tmp_path)
    if tool == "ninja" or "=" not in name:  # which Make cannot have in a target, as the manual says
        sample.unlink()
        assert "touch out" in run(tool, cwd=tmp_path)


def test_the_depfile_lists_locks_readers_and_runners_but_nothing_that_was_written(toy, monkeypatch):
    project = toy("", a="weights")
    monkeypatch.chdir(project.root)
    files = {"read.py": "import shared", "shared.py": "", "run.py": "import phone", "phone.py": "", "s/cats/1.npy": "1"}
    for name, text in {**files, "unused.py": "", "s/.DS_Store": ""}.items():
        project.write(name, text)
    flags = shlex.split(
        "a.onnx --to hexagon -o ./out/a --calibration s --lock a.lock --readers read.py --depfile d/a.d"
    )
    flags += ["--runner", "python run.py"]
    assert project.modelbuild("convert", *flags, "--write-lock").status == 0
    assert listed("d/a.d") == {"a.onnx", "s", "s/cats", *files}
    assert project.modelbuild("convert", *flags).status == 0
    assert listed("d/a.d") == {"a.onnx", "s", "s/cats", "a.lock", *files}
    assert (project / "d/a.d").read_text().startswith("./out/a.pb: ")


def test_a_deployment_file_is_listed_with_its_models(here):
    here.add(CHECKOUT / "models/shapes/shapes.onnx", "s.onnx")
    ends = "{input_tensors: image, input_shapes: '1,24,24,1', output_tensors: scores, output_shapes: '1,4'}"
    here.write(
        "m.yml", f"models: {{s: {{platform: onnx, model_file_path: s.onnx, runtime: cpu, subgraphs: [{ends}]}}}}"
    )
    done = command("convert", "--config", "m.yml", "-o", "out/", "--depfile", "m.d", "--json")
    assert listed("m.d") == {"m.yml", "s.onnx"}
    assert sorted(done.json["files"]) == [f"out/{name}" for name in here.files("out")]
    assert "Built out/s/model/s.pb: " in done.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--depfile m.onnx", "over its own source"),
        ("--depfile out.onnx.json", "one of the files to be built"),
        ("--depfile SConstruct", "not a file that modelbuild wrote"),
        ("--depfile m.d --samples a;b.npy", "a depfile cannot hold"),
    ],
)
def test_a_depfile_that_cannot_be_written_is_refused_before_the_build(here, flags, words):
    here.write("a;b.npy", "")
    done = command("convert", "m.onnx", "--to", "onnx", "-o", "out", *flags.split())
    assert (done.status, words in done.err) == (2, True)
    assert here.files() == ["SConstruct", "a;b.npy", "m.onnx"]


@pytest.mark.parametrize("stem", ["m", "./out/m", "out/../m", "{here}/out/m"])
def test_json_spells_files_as_the_output_was(here, stem):
    stem = stem.format(here=here.root)
    done = command("convert", "m.onnx", "--to", "netdef", "-o", stem, "--json").json
    assert done["files"] == [stem + suffix for suffix in (".pb", ".data", ".pb.json", ".pb.check.json")]
    assert done["artifacts"] == [
        {
            "files": done["files"][:2],
            "bytes": sum(Path(name).stat().st_size for name in done["files"][:2]),
            "source_bytes": Path("m.onnx").stat().st_size,
            "check": json.loads(Path(done["files"][3]).read_text()),
        }
    ]


@pytest.mark.parametrize(
    ("order", "flag", "status"),
    [("fuse: print", "-v", 0), ("fuse: print\ncheck: refuse", "-v", 1), ("emit: bug", "-v", 1), ("", "--unknown", 2)],
)
def test_json_is_alone_on_stdout_whatever_happens(toy, toy_package, order, flag, status):
    words = [sys.executable, "-m", "modelbuild", "convert", "a.onnx", "--to", "onnx", "-o", "out", "--json", flag]
    variables = os.environ | {"PYTHONPATH": str(toy_package)}
    done = subprocess.run(words, cwd=toy("", a=order).root, env=variables, capture_output=True)
    assert (done.returncode, "error" in json.loads(done.stdout)) == (status, bool(status))
