"""Whatever happens during a build, a cache key describes the bytes that are stored under it."""

import shutil

import pytest

from tests.support.project import finish
from tests.support.toy import copy_with_toy_stages, toy_project
from tests.support.waiting import Gate

MODEL = "CacheDir('cache')\nenv.Model('build/a', 'a.onnx')"


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def test_a_source_that_changes_under_a_step_is_not_cached_as_the_old_one(toy, gate):
    project = toy(MODEL, a=gate.order("frontend"))
    scons = project.start("-Q")
    gate.await_stage()
    project.write("a.onnx", "other weights")
    gate.release()
    assert "a.onnx changed during the build" in finish(scons).log
    assert project.files("cache/modelbuild") == project.files("build") == []


@pytest.mark.parametrize("name", ["samples/1.npy", "samples/2.npy"], ids=["edited", "added"])
def test_an_edit_that_is_undone_before_the_step_ends(toy, name):
    body = "CacheDir('cache')\nenv.Hexagon('out/a', 'a.onnx', calibration='samples', check=False)"
    meddling = f"""
from pathlib import Path
from modelbuild.execution.pool import Pool
perform, sample, once = Pool.perform, Path({name!r}), [True]
def meddled(pool, call):
    if not (call["module"].endswith("calibrate") and once and once.pop()):
        return perform(pool, call)
    kept = sample.exists() and sample.read_text()
    sample.write_text("stashed")
    outcome = perform(pool, call)
    sample.write_text(kept) if kept else sample.unlink()
    print("meddled")
    return outcome
Pool.perform = meddled
"""
    project, clean = toy(body + meddling, a="weights"), toy(body, "clean", a="weights")
    for each in (project, clean):
        each.write("samples/1.npy", "sample")
    assert "meddled" in project.build().log
    clean.build()
    assert project.contents("out/a.data") == clean.contents("out/a.data")


@pytest.mark.parametrize("upgraded", ["modelbuild", "numpy"])
def test_an_upgrade_under_a_step(tmp_path, gate, upgraded):
    package = copy_with_toy_stages(tmp_path / "package")
    project = toy_project(tmp_path / "project", package, MODEL, a=gate.order("frontend"))
    scons = project.start("-Q")
    gate.await_stage()
    if upgraded == "numpy":
        (package / "numpy-99.0.dist-info").mkdir()
    else:
        (package / "modelbuild/stages/toy.py").touch()
    gate.release()
    assert f"{upgraded} was changed during the build" in finish(scons).log
    assert project.files("cache/modelbuild") == []


def test_two_builds_in_one_tree_keep_their_bytes_apart(toy, gate):
    body = "CacheDir('cache')\nenv.NetDef('out/a', 'a.onnx', precision=ARGUMENTS['precision'])"
    project, clean = (toy(body, folder, a=gate.order("emit")) for folder in ("project", "clean"))
    first = project.start("-Q", "precision=fp32")
    gate.await_stage()
    project.build("precision=fp16")
    gate.release()
    assert finish(first).status == 0
    for precision in ("precision=fp32", "precision=fp16"):
        clean.build(precision)
        project.build(precision)
        assert project.contents("out/a.data") == clean.contents("out/a.data")
        shutil.rmtree(project / "build")
        assert project.build(precision).steps == []
        assert project.contents("out/a.data") == clean.contents("out/a.data")


def test_the_next_build_clears_the_drafts_of_one_that_was_killed(toy, gate):
    project = toy(MODEL, a=gate.order("frontend"))
    scons = project.start("-Q")
    gate.await_stage()
    scons.kill()
    finish(scons)
    assert [name for name in project.files("build") if "partial" in name]
    project.build()
    assert not [name for name in project.files("build") if "partial" in name]


@pytest.mark.parametrize("calibration", ["samples", "'build/data'"], ids=["the folder", "a folder above it"])
def test_samples_in_a_folder_that_another_builder_writes(toy, calibration):
    body = f"""
generate = [Mkdir('$TARGET'), Copy('$TARGET/a.npy', '$SOURCE')]
samples = AlwaysBuild(env.Command(Dir('build/data/samples'), 'raw.npy', generate))
Default(env.Hexagon('out/a', 'a.onnx', calibration={calibration}))
"""
    project = toy(body, a="weights")
    project.write("raw.npy", "first")
    project.build()
    first = project.contents("out/a.data")
    assert project.build().steps == []
    project.write("raw.npy", "second")
    assert "Calibrate" in project.build().steps
    assert project.contents("out/a.data") != first
