"""A new source format or target is one new folder, and nothing else."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.project import CHECKOUT, Project

PLUGINS = Path(__file__).parent / "plugins"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    root = tmp_path_factory.mktemp("extended")
    shutil.copytree(CHECKOUT / "modelbuild", root / "modelbuild")
    shutil.copytree(PLUGINS / "chain", root / "modelbuild/frontends/chain")
    shutil.copytree(PLUGINS / "listing", root / "modelbuild/targets/listing")
    return root


@pytest.fixture
def project(tmp_path, package):
    project = Project(tmp_path, package_root=package)
    project.write("m.chain", "chain 4\nsubtract_one\nrelu\nswish\n")
    return project


def test_each_gets_a_builder_and_works_with_the_others(project):
    project.add(CHECKOUT / "models/shapes/shapes.onnx", "shapes.onnx")
    project.declare("m = env.Model('m', 'm.chain')\nenv.Listing('out/m', m, indent=2)\nenv.NetDef('out/m', m)")
    assert project.build().steps.count("Check") == 2
    assert (project / "out/m.listing").read_text().startswith('{\n  "listing"')
    for name in ("out/m.listing.check.json", "out/m.pb.check.json"):
        verdict = json.loads((project / name).read_text())
        assert (verdict["passed"], verdict["reference"]["kind"]) == (True, "source")
    refusal = project.modelbuild("convert", "shapes.onnx", "--to", "listing", "-o", "x").log
    assert "Conv 'conv1', 'conv2': Listing has no" in refusal


def test_each_reaches_the_command_line(project):
    assert "--indent" in project.modelbuild("convert", "--help").log
    assert project.modelbuild("convert", "m.chain", "--to", "listing", "-o", "out/m", "--indent", "9").status == 2
    assert project.modelbuild("convert", "m.chain", "--to", "listing", "-o", "out/m").status == 0
    (project / "out/m.listing.json").unlink()
    assert "a listing of 4 operators" in project.modelbuild("inspect", "out/m.listing").log
    listed = json.loads(project.modelbuild("ops", "--json").log)
    assert (listed["targets"]["Listing"]["Swish"], listed["sources"]["Chain"][0]) == ("rewritten", "relu")
    (project / "SConstruct").unlink()
    assert project.modelbuild("init", "--to", "listing").status == 0
    assert 'env.Listing("build/m", "m.chain")' in (project / "SConstruct").read_text()


def test_an_edit_rebuilds_only_the_steps_that_run_that_code(tmp_path, package):
    shutil.copytree(package, tmp_path / "package")
    project = Project(tmp_path / "project", package_root=tmp_path / "package")
    project.write("m.chain", "chain 4\nrelu\n")
    project.declare("env.Listing('out/m', 'm.chain', MODELBUILD_COMSTR='step $MODELBUILD_STEP')")
    project.build()
    for edited, steps in {
        "frontends/onnx/model.py": [],
        "targets/netdef/spec.py": [],
        "frontends/chain/reference.py": ["Reference"],
        "targets/listing/target.py": ["Listing"],
        "targets/listing/loader.py": ["Check"],
    }.items():
        with (tmp_path / "package/modelbuild" / edited).open("a") as file:
            file.write("EDITED = True\n")
        assert [line[5:] for line in project.build().log.splitlines() if line.startswith("step ")] == steps
