"""Exactly what changed is rebuilt."""

import os

import pytest

from tests.support.toy import copy_with_toy_stages, naming_weights, toy_project

NETDEF = "env.NetDef('out/a', 'a.onnx')"
FROM_THE_START = ["Check", "Frontend", "Fuse", "NetDef", "Reference"]
LONG_AGO = (1e9, 1e9)


def ran(project, *flags, **environment):
    return sorted(project.build(*flags, **environment).steps)


def test_a_second_build_does_nothing_and_imports_nothing_heavy(toy):
    spy = "import atexit; atexit.register(lambda: print('heavy', {'numpy', 'onnx', 'google'} & set(sys.modules)))\n"
    project = toy(spy + NETDEF, a="weights")
    first = project.build()
    assert sorted(first.steps) == FROM_THE_START
    assert "heavy set()" in first.log
    assert project.files("out") == ["a.data", "a.pb", "a.pb.check.json", "a.pb.json"]
    (project / "a.onnx").touch()
    assert ran(project) == []


def test_an_option_rebuilds_from_its_own_step(toy):
    project = toy(NETDEF, a="weights")
    project.build()
    project.declare("env.NetDef('out/a.pb', 'a.onnx', precision='FP32', version=1.1)")
    assert ran(project) == []
    project.declare("env.NetDef('out/a', 'a.onnx', precision='fp16')")
    build = project.build("--debug=explain")
    assert [step for step in build.steps if step != "Reference"] == ["NetDef", "Check"]
    assert "'precision': 'fp16'" in build.log


def test_an_edit_that_changes_no_result_stops_early(toy):
    project = toy(NETDEF, a="weights")
    project.build()
    project.write("a.onnx", "# exported again\nweights\n")
    assert ran(project) == ["Frontend", "Reference"]


@pytest.mark.parametrize("decider", ["content", "content-timestamp", "timestamp-newer"])
def test_new_weights_of_the_same_size_and_date_are_seen_under_any_decider(toy, decider):
    project = toy(f"env.Decider({decider!r})\n{NETDEF}")
    project.write("a.onnx", naming_weights("w/a.bin"))
    os.utime(project.write("w/a.bin", "one"), LONG_AGO)
    project.build()
    os.utime(project.write("w/a.bin", "two"), LONG_AGO)
    assert ran(project) == FROM_THE_START


@pytest.mark.parametrize(
    ("file", "steps"),
    [
        ("build/.modelbuild/out/a.pb.fused.onnx", ["Fuse"]),
        ("build/.modelbuild/out/a.data", ["NetDef"]),
        ("out/a.data", []),
        ("out/a.pb.check.json", []),
    ],
)
def test_an_edited_output_is_made_again(toy, file, steps):
    project = toy(NETDEF, a="weights")
    project.build()
    before = project.contents(file)
    project.write(file, before[0].upper())
    assert ran(project) == steps
    assert project.contents(file) == before


def test_a_folder_counts_by_its_visible_files_and_their_names(toy):
    project = toy("env.Hexagon('out/a', 'a.onnx', calibration='samples', check=False)", a="weights")
    project.write("samples/1.npy", "one")
    project.build()
    project.write("samples/.DS_Store", "clutter")
    assert ran(project) == []
    project.write("samples/more/2.npy", "two")
    assert "Calibrate" in ran(project)
    (project / "samples/more/2.npy").rename(project / "samples/more/3.npy")
    assert "Calibrate" in ran(project)
    (project / "samples/more/3.npy").unlink()
    assert "Calibrate" in ran(project)


@pytest.mark.parametrize("source", ["saved", "saved/saved_model.pb"])
def test_a_saved_model_is_frozen_again_when_its_variables_change(toy, source):
    project = toy(f"env.Model('build/a', {source!r})")
    project.write("saved/saved_model.pb", b"\x08\x01\x12graph")
    project.write("saved/variables/variables.index", "one")
    assert project.build().steps == ["Freeze", "Frontend", "Fuse"]
    project.write("saved/variables/variables.index", "two")
    assert "Freeze" in ran(project)


def test_a_reader_file_is_part_of_the_signature(toy):
    project = toy("env.Model('build/a', 'a.onnx', readers='ops.py')", a="weights")
    project.write("ops.py", "one = 1")
    project.build()
    project.write("ops.py", "one = 2")
    assert ran(project) == ["Frontend", "Fuse"]


def test_code_and_library_versions_rebuild_only_the_stages_that_import_them(tmp_path):
    package = copy_with_toy_stages(tmp_path / "package")
    emit = package / "modelbuild/stages/emit.py"
    emit.write_text(
        f"{emit.read_text()}\n\ndef unused(target):\n    import acme\n"
        '    import_module(f"modelbuild.targets.{target}.quirk")\n'
    )
    quirk = package / "modelbuild/targets/barracuda/quirk.py"
    quirk.write_text("SIZE = 1\n")
    body = "m = env.Model('build/a', 'a.onnx')\nenv.NetDef('a', m, check=False)\nenv.Barracuda('a', m, check=False)"
    project = toy_project(tmp_path / "project", package, body, a="weights")
    project.build()
    quirk.write_bytes(b"SIZE = 1\r\n")
    assert ran(project) == []
    quirk.write_text("SIZE = 2\n")
    assert ran(project) == ["Barracuda"]
    (package / "acme-2.0.dist-info").mkdir()
    assert ran(project) == ["Barracuda", "NetDef"]


def test_turning_the_check_off_removes_its_file_and_emits_nothing(toy):
    project = toy(NETDEF, a="weights")
    project.build()
    project.declare("env.NetDef('out/a', 'a.onnx', check=False)")
    assert ran(project) == []
    assert project.files("out") == ["a.data", "a.pb", "a.pb.json"]


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"format": 1, "files": {"a": 1}}', b"\xff{"])
def test_a_damaged_memo_costs_nothing(toy, damage):
    project = toy("env.Model('build/a', 'a.onnx')", a="weights")
    project.build()
    project.write(".modelbuild.digests", damage)
    assert ran(project) == []


def test_the_modules_that_a_reader_imports_are_inputs(toy):
    project = toy("env.Model('build/a', 'a.onnx', readers='ops/readers.py')", a="weights")
    project.write("ops/readers.py", "import json, gains")
    project.write("ops/gains.py", "from tables.large import GAIN")
    project.write("ops/tables/large.py", "GAIN = 2")
    project.build()
    project.write("ops/unused.py", "")
    assert project.build().steps == []
    project.write("ops/tables/large.py", "GAIN = 3")
    assert project.build().steps == ["Frontend"]
