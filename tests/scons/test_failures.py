"""A failure is one short message, stops no other model, and leaves nothing that could be taken for a result."""

import os
import signal

import pytest

from modelbuild.formats.protobuf import wire
from tests.support.project import finish
from tests.support.waiting import Gate, is_running, until

TWO = "env.NetDef('out/a', 'a.onnx')\nenv.NetDef('out/b', 'b.onnx')"
ONLY_B = ["b.data", "b.pb", "b.pb.check.json", "b.pb.json"]


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ("frontend: refuse", "a.onnx: the toy refuses"),
        ("emit: bug", "a.onnx: modelbuild failed unexpectedly with ZeroDivisionError"),
        ("frontend: exit", "SystemExit: goodbye"),
        ("emit: crash", "a.onnx: the worker process died (Killed"),
        ("emit: forget", "a.pb.layers.json: No such file"),
    ],
)
def test_a_failing_stage_fails_its_own_model_alone(toy, order, message):
    project = toy(TWO, a=order, b="weights")
    assert message in project.fails("-k").log
    assert project.files("out") == ONLY_B
    assert not [name for name in project.files("build") if "partial" in name or name.endswith("/a.pb")]


@pytest.mark.parametrize("location", [b"a.onnx/w", b"out", b"SConstruct/w/w", b"w" * 300, b"#w", b"$w"])
def test_weights_at_an_impossible_place_are_left_to_the_frontend(toy, location):
    project = toy(TWO, b="weights")
    project.write("a.onnx", b"frontend: refuse\n\x08location" + wire.header(2, len(location)) + location)
    assert "] a.onnx" in project.fails("-k").log
    assert project.files("out") == ONLY_B


def test_a_switch_shows_the_traceback(toy):
    assert "toy.py" in toy(TWO, a="fuse: bug", b="weights").scons(MODELBUILD_TRACEBACK=1).log


def test_a_failed_check_withdraws_the_old_artifact_and_fails_until_it_is_mended(toy):
    project = toy("CacheDir('cache')\n" + TWO, a="weights", b="weights")
    project.build()
    passed = project.contents("out/a.pb", "out/a.pb.check.json")
    project.write("a.onnx", "check: refuse\n")
    for _ in range(2):
        assert "Check" in project.fails().steps
        assert project.files("out") == ["a.pb.check.json", *ONLY_B]
        assert project.contents("out/a.pb.check.json") != passed[1:]
    project.write("a.onnx", "weights\n")
    project.build()
    assert project.contents("out/a.pb", "out/a.pb.check.json") == passed


@pytest.mark.parametrize("stage", ["frontend", "fuse", "emit", "reference"])
def test_a_model_that_now_fails_leaves_no_old_artifact(toy, stage):
    project = toy(TWO.replace("'a.onnx'", "env.Model('build/a', 'a.onnx')"), a="weights", b="weights")
    project.build()
    project.write("a.onnx", f"{stage}: refuse\n")
    project.fails("-k")
    assert project.files("out") == ONLY_B


def test_convert_leaves_no_old_artifact_either_but_keeps_the_lock(toy):
    project = toy("", a="weights")
    words = [
        "convert",
        "a.onnx",
        "--to",
        "hexagon",
        "-o",
        "out/a",
        "--calibration",
        "a.onnx",
        "--lock",
        "out/a.lock",
        "--write-lock",
    ]
    assert project.modelbuild(*words).status == 0
    project.write("a.onnx", "fuse: refuse\n")
    assert project.modelbuild(*words).status == 1
    assert project.files("out") == ["a.lock"]


def test_ignoring_errors_does_not_publish_a_failed_artifact(toy):
    project = toy(TWO, a="check: refuse", b="weights")
    project.scons("-i")
    assert not (project / "out/a.pb").exists()
    assert "Check" in project.fails().steps


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
def test_ctrl_c_ends_a_running_stage(toy, tmp_path, jobs):
    gate = Gate(tmp_path)
    project = toy(TWO, a=gate.order("emit"), b="weights")
    scons = project.start("-Q", jobs)
    gate.await_stage()
    os.killpg(scons.pid, signal.SIGINT)
    build = finish(scons)
    assert build.status != 0
    assert "interrupted" in build.log
    assert "Traceback" not in build.log
    assert not (project / "out/a.pb").exists()


def test_workers_do_not_outlive_a_killed_scons(toy, tmp_path):
    gate = Gate(tmp_path)
    scons = toy(TWO, a=gate.order("emit"), b="weights").start("-Q")
    worker = gate.await_stage()
    assert is_running(worker)
    scons.kill()
    finish(scons)
    until(lambda: not is_running(worker))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            "env.NetDef('o', 'a.onnx', precison='fp16')",
            "NetDef: there is no option 'precison'. Did you mean 'precision'?",
        ),
        ("env.NetDef('o', env.Model('m', 'a.onnx'), outputs=['y'])", "Give it to the env.Model call"),
        ("env.NetDef('o', 'a.onnx'); env.Hexagon('o', 'a.onnx')", "already a target of another call"),
        ("env.SideEffect('o.data', 'x'); env.NetDef('o', 'a.onnx')", "already a target of another call"),
        ("env.Onnx('a', 'a.onnx')", "a.onnx would be written over its own source"),
        ("env.NetDef('a.onnx')", "expected a target and a source"),
        ("env.NetDef('o', 3)", "each source a path or a node"),
        ("env.NetDef('o', 'a.onnx', samples=Glob('*.npy'))", "expected at least one file"),
        ("env.UnityClass('A.cs', 'a.onnx')", "a.onnx is not an artifact"),
    ],
)
def test_a_wrong_call_names_its_line(toy, call, message):
    project = toy(call, a="weights")
    log = project.fails().log
    assert "SConstruct, line 3" in log
    assert message in log
    assert project.contents("a.onnx") == [b"weights\n"]
