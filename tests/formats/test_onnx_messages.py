import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from modelbuild.execution.code import Code
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.formats.onnx.elements import element_type, numpy_type
from modelbuild.graph import Builder
from modelbuild.graph.files import serialized

OURS = "from modelbuild.formats.onnx import messages"


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("imports", [f"{OURS}; import onnx", f"import onnx; {OURS}"])
def test_the_classes_are_those_of_the_package_whichever_is_imported_first(imports):
    same = "{getattr(onnx, name) is getattr(messages, name) for name in dir(messages) if name.endswith('Proto')}"
    assert python(f"{imports}; print({same})") == "{True}\n"


def test_what_uses_the_classes_is_signed_against_onnx():
    assert "onnx" in Code(DigestCache()).reach("modelbuild.formats.onnx.messages", []).foreign


def test_element_types_are_those_of_the_package():
    for code in helper.get_all_tensor_dtypes():
        dtype = helper.tensor_dtype_to_np_dtype(code)
        assert (numpy_type(code), element_type(dtype)) == (dtype, helper.np_dtype_to_tensor_dtype(dtype))


@pytest.mark.parametrize("opset", range(13, 24))
def test_an_artifact_has_the_oldest_ir_version_of_its_opset(opset):
    g = Builder()
    g.output(g.Relu(g.input("x", [1])), "y")
    model = onnx.load_from_string(b"".join(serialized(g.finish(), opset=opset, notes=False)))
    assert model.ir_version == helper.find_min_ir_version_for(model.opset_import)


@pytest.mark.parametrize("target", ["netdef", "barracuda"])
def test_an_ordinary_checked_conversion_imports_none_of_the_slow_modules(tmp_path, target):
    weight = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["x", "weight"], ["features"]),
        helper.make_node("HardSwish", ["features"], ["active"]),
        helper.make_node("Reshape", ["active", "shape"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["y"]),
    ]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)
        for name, dims in [("x", [1, 3, 3, 3]), ("y", [1, 4])]
    )
    stored = [numpy_helper.from_array(weight, "weight"), helper.make_tensor("shape", TensorProto.INT64, [2], [1, 4])]
    graph = helper.make_graph(nodes, "classifier", [x], [y], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "model.onnx")
    code = "import sys; from modelbuild import cli; assert not cli.main(sys.argv[1:]); print(*sys.modules)"
    imported = python(code, "convert", tmp_path / "model.onnx", "--to", target, "-o", tmp_path / "m").split()
    assert "onnxruntime" in imported
    assert not {"onnx", "yaml", "numpy.ma"}.intersection(imported)


def test_writing_an_onnx_artifact_does_not_import_onnx():
    code = "import sys, modelbuild.stages.quantize, modelbuild.targets.onnx.target; print(*sys.modules)"
    assert "onnx" not in python(code).split()
