"""A stage's signature covers all the code that it runs, and no other target's."""

import ast
import json
import subprocess
import sys
import time
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from modelbuild.execution import code
from modelbuild.execution.code import PACKAGE, Code
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.import_graph import imported_names
from modelbuild.execution.interpreter import Interpreter
from modelbuild.plan.catalog import SOURCES, TARGETS

CODE = Code(DigestCache())


def modules_of(root, folders=()):
    files = [file for file in CODE.reach(root, folders).files if file.endswith(".py")]
    return {f"modelbuild.{file[:-3].removesuffix('/__init__').replace('/', '.')}" for file in files}


def parsed_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
            if node.module.startswith("modelbuild"):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_reading_finds_every_import_that_parsing_does():
    files = list(PACKAGE.rglob("*.py"))
    assert len(files) > 50
    for file in files:
        source = file.read_text(encoding="utf-8")
        assert set(parsed_imports(source)) <= imported_names(source, "modelbuild"), file


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("from . import sibling", "modelbuild.a.b.sibling"),
        ("from ..uncle import name", "modelbuild.a.uncle"),
        ("from modelbuild.c import (\n    one,  # (not) two\n    three as four,\n)", "modelbuild.c.three"),
        ('import_module(f"modelbuild.targets.{name}.target")', "modelbuild.targets.*.target"),
        ('import_module(f".{name}", __package__)', "modelbuild.a.b.*"),
        ("import_module(computed)", "modelbuild.a.b.*"),
    ],
)
def test_less_usual_imports(source, name):
    assert name in imported_names(source, "modelbuild.a.b")


STAGES = [name for name in modules_of("modelbuild.stages.*") if name.startswith("modelbuild.stages.")]
FOLDERS = [*(f"frontends.{name}" for name in SOURCES), *(f"targets.{name}" for name in TARGETS)]
BUILDS_ON = {
    "frontends.kaldi": "frontends.onnx",
    "frontends.tflite": "frontends.tensorflow",
    "modelbuild.stages.custom_frontend": "frontends.onnx",
    "targets.qnn": "targets.onnx",
}


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_step_is_signed_against_no_frontend_or_target_but_its_own(folder):
    for stage in STAGES:
        modules = modules_of(stage, [folder])
        others = set(FOLDERS) - {folder, BUILDS_ON.get(folder), BUILDS_ON.get(stage)}
        assert not modules & {"modelbuild.plan.catalog", *(f"modelbuild.{other}" for other in others)}, stage


@pytest.mark.parametrize(
    ("stage", "folder", "module"),
    [
        ("emit", "targets.hexagon", "targets.hexagon.emitter"),
        ("check", "targets.hexagon", "targets.hexagon.simulator.program"),
        ("frontend", "frontends.kaldi", "frontends.onnx.scope"),
        ("reference", "frontends.caffe", "frontends.caffe.reference"),
        ("prepare", "frontends.tensorflow", "frontends.tensorflow.freezing.frozen"),
    ],
)
def test_code_that_is_picked_by_name_is_signed(stage, folder, module):
    assert f"modelbuild.{module}" in modules_of(f"modelbuild.stages.{stage}", [folder])


def test_only_stages_that_may_import_tensorflow_depend_on_it():
    assert "tensorflow" in CODE.reach("modelbuild.stages.prepare", ["frontends.tensorflow"]).foreign
    assert "tensorflow" not in CODE.reach("modelbuild.stages.frontend", ["frontends.tensorflow"]).foreign


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package whose stage imports `used`, and names a module of another folder that is not there."""
    for name in ("__init__", "used", "unused", "inner/__init__", "stage"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text("")
    (tmp_path / "stage.py").write_text("import modelbuild.used\nimport modelbuild.inner.later\n")
    monkeypatch.setattr(code, "PACKAGE", tmp_path)
    monkeypatch.setattr(code, "_PREFIX", f"{tmp_path}/")
    time.sleep(0.05)  # or the files would be too new for anything to be remembered
    return tmp_path


@pytest.mark.parametrize(("written", "counts"), [("used.py", True), ("inner/later.py", True), ("unused.py", False)])
def test_a_stages_code_is_read_again_only_if_it_may_have_changed(package, monkeypatch, written, counts):
    digest_cache, read = DigestCache(), []
    before = Code(digest_cache).reach("modelbuild.stage", [])
    (package / written).write_text("changed = True")
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda file: read.append(file) or read_bytes(file))
    after = Code(digest_cache).reach("modelbuild.stage", [])
    assert (after.digest != before.digest, bool(read)) == (counts, counts)


def test_an_edit_is_noticed_that_came_before_the_stage_was_looked_up(package):
    pinned = Code(DigestCache())
    pinned.pin()
    (package / "used.py").write_text("changed = True")
    assert pinned.has_changed(pinned.reach("modelbuild.stage", []))


def test_versions_are_those_that_python_would_import(tmp_path):
    for name in ("near/protobuf-6.0.dist-info", "far/protobuf-5.0.dist-info", "far/PyYAML-6.0-py3.11.egg-info"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "far/onnxruntime_gpu-1.22.0.dist-info").mkdir()
    (tmp_path / "far/unrelated-1.0.dist-info").mkdir()
    python = Interpreter("python", [str(tmp_path / name) for name in ("absent", "near", "far")])
    assert python.versions(["google", "yaml", "json", "cv2"]) == {"protobuf": "6.0", "pyyaml": "6.0"}
    assert python.versions(["onnxruntime"]) == {"onnxruntime_gpu": "1.22.0"}


def test_the_drivers_need_only_the_standard_library():
    script = """
import json, sys
before = set(sys.modules)
import modelbuild.cli.convert, modelbuild.execution.pool, modelbuild.execution.cache, modelbuild.execution.cluster
print(json.dumps(sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, cwd=PACKAGE.parent)
    assert json.loads(printed.stdout) == ["modelbuild"]


def test_no_module_imports_itself_by_any_path():
    graph = pytest.importorskip("grimp").build_graph("modelbuild", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 400
