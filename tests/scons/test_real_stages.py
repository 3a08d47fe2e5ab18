"""The machinery with the real stages, on one small model."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import modelbuild
from tests.support.project import CHECKOUT, Project

BODY = """
model = env.Model("build/m", "m.onnx", calibration="samples.npy")
for name in ("NetDef", "Barracuda", "Hexagon", "Onnx"):
    getattr(env, name)(f"scons/{name.lower()}", model)
"""

# Runs `convert` for each target, loading modelbuild anew for each stage, and prints what was loaded but not signed.
AUDIT = """
import json, sys
from modelbuild.cli import convert, main
from modelbuild.execution import call, cluster, code, pool, runner
from modelbuild.execution import digest_cache
from modelbuild.plan.step import Step

unsigned, perform, reach = {}, call.perform, code.Code(digest_cache.DigestCache()).reach
driver = {name: module for name, module in sys.modules.items() if name.startswith("modelbuild")}

def audited(request):
    for name in driver.keys() - {"modelbuild", "modelbuild.base.errors"}:
        del sys.modules[name]
    outcome = perform(request)
    loaded = [name for name in sys.modules if name.startswith("modelbuild.")]
    folders = Step("", "", {}, {}, request["options"]).folders
    signed = {str(code.PACKAGE / file) for file in reach(request["module"], folders).files}
    missed = {name for name in loaded if sys.modules[name].__file__ not in signed} - {"modelbuild.base.errors"}
    unsigned[f"{request['module']} {folders}"] = sorted(missed)
    for name in loaded:
        del sys.modules[name]
    sys.modules.update(driver)
    return outcome

call.perform = audited
for target in ("netdef", "barracuda", "hexagon", "onnx"):
    assert not main(["convert", "m.onnx", "--calibration", "samples.npy", "--to", target, "-o", f"shell/{target}"])
print(json.dumps(unsigned))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("real"), BODY)
    random = np.random.default_rng(0)
    weights = numpy_helper.from_array(random.normal(size=(32, 3, 1, 1)).astype(np.float32), "w")
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("Relu", ["c"], ["y"])]
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, c, 8, 8])] for n, c in (("x", 3), ("y", 32))]
    graph = helper.make_graph(nodes, "g", *ports, [weights])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, made / "m.onnx", save_as_external_data=True, location="m.bin", size_threshold=0)
    np.save(made / "samples.npy", random.normal(size=(8, 3, 8, 8)).astype(np.float32))
    made.build(PYTHONHASHSEED=1)
    return made


@pytest.fixture(scope="module")
def unsigned(project):
    script = f"import sys; sys.path.insert(0, {str(CHECKOUT)!r})\n{AUDIT}"
    done = subprocess.run([sys.executable, "-c", script], cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_the_artifacts_compute_the_model(project):
    x = np.load(project / "samples.npy")[:1]
    weights = np.fromfile(project / "m.bin", np.float32).reshape(32, 3)
    wanted = np.maximum(np.einsum("oc,nchw->nohw", weights, x), 0)
    for name in ("netdef.pb", "barracuda.nn", "onnx.onnx"):
        np.testing.assert_allclose(modelbuild.run(project / "scons" / name, {"x": x})["y"], wanted, atol=1e-5)


def test_the_command_line_gives_the_same_bytes(project, unsigned):
    names = [name for name in project.files("scons") if not name.endswith(".check.json")]
    assert len(names) == 10
    for name in names:
        assert project.contents(f"shell/{name}") == project.contents(f"scons/{name}"), name


def test_stages_load_no_code_that_their_signatures_leave_out(unsigned):
    assert len(unsigned) > 10
    assert {stage: modules for stage, modules in unsigned.items() if modules} == {}
