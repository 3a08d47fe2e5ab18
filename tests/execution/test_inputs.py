import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from modelbuild.execution.inputs import files_of
from modelbuild.execution.memo import Memo
from modelbuild.plan.step import Step


def external(location):
    tensor = numpy_helper.from_array(np.zeros(1, np.float32), "w")
    onnx.external_data_helper.set_external_data(tensor, location)
    return tensor


def weights_of(folder, nodes=(), initializers=(), functions=()):
    path = folder / "m.onnx"
    model = helper.make_model(helper.make_graph(nodes, "g", [], [], initializers), functions=functions)
    path.write_bytes(model.SerializeToString())
    files = files_of(Step("", "", {}, {}, models=(path,)), path, Memo())
    assert files[0] == path
    return [file.relative_to(folder).as_posix() for file in files[1:]]


def test_external_data_is_found_at_any_depth(tmp_path):
    branch = helper.make_graph([], "branch", [], [], [external("in/branch.bin")])
    constant = helper.make_node("Constant", [], ["c"], value=external("é" * 100))
    function = helper.make_function("acme", "F", [], ["c"], [constant], [])
    choice = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    assert weights_of(tmp_path, [choice], [external("top.bin")], [function]) == ["in/branch.bin", "top.bin", "é" * 100]


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "/w.bin", "C:w.bin", "", ".", "w\0"])
def test_nothing_outside_the_models_folder_is_read(tmp_path, location):
    assert weights_of(tmp_path, initializers=[external(location)]) == []
