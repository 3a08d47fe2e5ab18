import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from modelbuild.base.files import files_under
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.inputs import files_of
from modelbuild.plan.step import Step


def external(location):
    tensor = numpy_helper.from_array(np.zeros(1, np.float32), "w")
    onnx.external_data_helper.set_external_data(tensor, location)
    return tensor


def weights_of(folder, nodes=(), initializers=(), functions=()):
    path = folder / "m.onnx"
    model = helper.make_model(helper.make_graph(nodes, "g", [], [], initializers), functions=functions)
    path.write_bytes(model.SerializeToString())
    files = files_of(Step("", "", {}, {}, models=(path,)), path, DigestCache())
    assert files[0] == path
    return [file.relative_to(folder).as_posix() for file in files[1:]]


def test_external_data_is_found_at_any_depth(tmp_path):
    branch = helper.make_graph([], "branch", [], [], [external("in/branch.bin")])
    constant = helper.make_node("Constant", [], ["c"], value=external("é" * 100))
    function = helper.make_function("acme", "F", [], ["c"], [constant], [])
    choice = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    assert weights_of(tmp_path, [choice], [external("top.bin")], [function]) == ["in/branch.bin", "top.bin", "é" * 100]


def test_weights_are_not_searched_but_all_around_them_is(tmp_path):
    lookalike = external("in/weights.bin").SerializeToString().ljust(1 << 16)
    large = numpy_helper.from_array(np.frombuffer(lookalike, np.uint8), "large")
    constant = helper.make_node("Constant", [], ["c"], value=external("after.bin"))
    function = helper.make_function("acme", "F", [], ["c"], [constant], [])
    initializers = [external("before.bin"), large, external("between.bin"), large]
    assert weights_of(tmp_path, [], initializers, [function]) == ["after.bin", "before.bin", "between.bin"]


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "/w.bin", "C:w.bin", "", ".", "w\0"])
def test_nothing_outside_the_models_folder_is_read(tmp_path, location):
    assert weights_of(tmp_path, initializers=[external(location)]) == []


def tree(top, files, links):
    for name in [*files, *links]:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
    for name in files:
        (top / name).touch()
    for name, target in links.items():
        (top / name).symlink_to(target)
    return [file.relative_to(top / "s").as_posix() for file in files_under(top / "s")]


@pytest.mark.parametrize(
    ("links", "added"),
    [
        ({"s/train": ".", "s/val": "."}, []),
        ({"s/up": "..", "s/b/up": "../.."}, []),
        ({"s/alias": "b", "s/b/back": ".."}, []),
        ({"s/x": "../data/x", "s/y": "../data/x", "data/x/up": "..", "data/x/back": "../../s"}, ["x/3"]),
        ({"s/self": "self", "s/x": "missing"}, ["self", "x"]),
    ],
)
def test_each_folder_is_listed_once_wherever_links_lead(tmp_path, links, added):
    assert tree(tmp_path, ["s/a", "s/b/1", "s/b.2", "data/x/3", "data/4"], links) == ["a", "b/1", "b.2", *added]


def test_links_that_fork_and_join_do_not_multiply(tmp_path):
    forks = {f"{level}/{name}": f"../{level + 1}" for level in range(30) for name in "ab"}
    assert tree(tmp_path, ["30/end"], {"s/a": "../0", **forks}) == ["a/" * 31 + "end"]
