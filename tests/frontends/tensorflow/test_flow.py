"""Calls, branches, assertions and loops."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.frontends.tensorflow import flow
from tests.support.graphdefs import callee, const, function, node, placeholder, read, written
from tests.support.graphs import ops, run_graph

X = placeholder("x", [2])
FEEDS = {"x": np.array([1, -2], np.float32)}
SQUARE = function("square", ["a"], [node("product", "Mul", "a", "a")], ["product:z:0"])
NEGATE = function("negate", ["a"], [node("negative", "Neg", "a")], ["negative:y:0"])


def y_of(path, **request):
    return run_graph(read(path, outputs=["y"], **request), FEEDS)["y"].tolist()


def test_nested_calls_are_inlined_and_can_be_cut_inside(tmp_path):
    inner = node("inner", "PartitionedCall", "b", f=callee("square"))
    outer = function("outer", ["b"], [inner, node("by_name", "negate", "inner:output:0")], ["b", "by_name:result_0:0"])
    nodes = [X, node("call", "StatefulPartitionedCall", "x", f=callee("outer")), node("y", "Identity", "call:1")]
    path = written(tmp_path, *nodes, functions=[SQUARE, NEGATE, outer])
    assert y_of(path) == [-1, -4]
    assert ops(read(path, outputs=["call/inner/product"])) == ["Mul"]


def test_a_function_that_calls_itself_is_refused(tmp_path):
    endless = function("endless", ["a"], [node("again", "endless", "a")], ["again:result_0:0"])
    with pytest.raises(ModelError, match="'endless' calls itself"):
        read(written(tmp_path, X, node("y", "endless", "x"), functions=[endless]))


def choice_of_constants(folder):
    """`tf.cond(flag, lambda: 5, lambda: 7) * x`: only control edges tie the constants to their branches."""
    return written(
        folder,
        X,
        placeholder("flag", [], "bool"),
        node("switch", "Switch", "flag", "flag"),
        node("if_true", "Identity", "switch:1"),
        node("if_false", "Identity", "switch"),
        const("five", 5, after=["if_true"]),
        const("seven", 7, after=["if_false"]),
        node("merge", "Merge", "seven", "five"),
        node("y", "Mul", "x", "merge"),
    )


@pytest.mark.parametrize(("flag", "wanted"), [(True, [5, -10]), (False, [7, -14])])
def test_a_bound_condition_chooses_the_branch(flag, wanted, tmp_path):
    assert y_of(choice_of_constants(tmp_path), constants={"flag": flag}) == wanted


def test_an_unknown_condition_is_refused_and_never_guessed(tmp_path):
    with pytest.raises(ModelError, match=r"Switch 'switch': the condition is not known.*`constants`"):
        read(choice_of_constants(tmp_path))


@pytest.mark.parametrize(("flag", "wanted"), [(True, [1, 4]), (False, [-1, 2])])
def test_a_functional_branch_is_chosen(flag, wanted, tmp_path):
    branch = node("y", "StatelessIf", "flag", "x", then_branch=callee("square"), else_branch=callee("negate"))
    assert y_of(written(tmp_path, X, const("flag", flag, "bool"), branch, functions=[SQUARE, NEGATE])) == wanted


def test_what_only_an_untaken_branch_needs_is_not_read(tmp_path):
    path = written(
        tmp_path,
        X,
        placeholder("labels", [None, None]),
        const("training", False, "bool"),
        node("noise", "Digamma", "labels"),
        node("noise_switch", "Switch", "noise", "training"),
        node("x_switch", "Switch", "x", "training"),
        node("noisy", "Add", "noise_switch:1", "x_switch:1"),
        node("y", "Merge", "noisy", "x_switch"),
    )
    assert y_of(path) == [1, -2]


def asserting(folder, condition):
    return written(
        folder,
        X,
        const("zero", 0),
        const("never", False, "bool"),
        node("positive", "Greater", "x", "zero"),
        node("report", "StringFormat", "x"),
        node("check", "Assert", condition, "report"),
        node("checks", "NoOp", "^check"),
        node("y", "Neg", "x", "^checks"),
    )


def test_an_assertion_about_the_data_is_left_out(tmp_path):
    assert ops(read(asserting(tmp_path, "positive"))) == ["Neg"]


def test_an_assertion_that_must_fail_is_an_error(tmp_path):
    with pytest.raises(ModelError, match="Assert 'check': the assertion fails"):
        read(asserting(tmp_path, "never"))


def test_a_write_to_a_variable_is_never_dropped(tmp_path):
    stateful = function("step", ["a", "state"], [node("keep", "AssignVariableOp", "state", "a")], ["a"], ["keep"])
    nodes = [X, const("state", [0, 0]), node("y", "StatefulPartitionedCall", "x", "state", f=callee("step"))]
    with pytest.raises(ModelError, match="AssignVariableOp 'y/keep': the node changes a variable"):
        read(written(tmp_path, *nodes, functions=[stateful]))


def doubling_frame(folder):
    """TensorFlow 1's form of `for _ in range(count): x += x`."""
    nodes = [X, placeholder("count", [], "int32"), const("i", 0, "int32"), node("limit", "Enter", "count")]
    for name in ("i", "x"):
        nodes += [
            node(f"{name}/enter", "Enter", name),
            node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next"),
            node(f"{name}/switch", "Switch", f"{name}/merge", "loop"),
            node(f"{name}/now", "Identity", f"{name}/switch:1"),
            node(f"{name}/next", "NextIteration", f"{name}/sum"),
        ]
    nodes += [node("less", "Less", "i/merge", "limit"), node("loop", "LoopCond", "less")]
    nodes += [const("one", 1, "int32", after=["i/now"]), node("i/sum", "Add", "i/now", "one")]
    nodes += [node("x/sum", "Add", "x/now", "x/now"), node("y", "Exit", "x/switch")]
    return written(folder, *nodes)


def doubling_while(folder):
    """The same loop with functions."""
    carried = ["i", "count", "x"]
    steps = [const("one", 1, "int32"), node("next", "Add", "i", "one:output:0"), node("sum", "Add", "x", "x")]
    return written(
        folder,
        X,
        placeholder("count", [], "int32"),
        const("i", 0, "int32"),
        node("loop", "While", *carried, cond=callee("condition"), body=callee("body")),
        node("y", "Identity", "loop:2"),
        functions=[
            function("condition", carried, [node("less", "Less", "i", "count")], ["less:z:0"]),
            function("body", carried, steps, ["next:z:0", "count", "sum:z:0"]),
        ],
    )


@pytest.mark.parametrize("loop", [doubling_frame, doubling_while])
class TestLoops:
    @pytest.mark.parametrize("count", [0, 1, 5])
    def test_a_known_count_is_unrolled(self, loop, count, tmp_path):
        assert y_of(loop(tmp_path), constants={"count": count}) == [2**count, -(2 ** (count + 1))]

    def test_an_unknown_count_is_refused(self, loop, tmp_path):
        with pytest.raises(ModelError, match="'loop': the loop's length is not known"):
            read(loop(tmp_path), outputs=["y"])

    def test_a_count_past_the_limit_is_refused(self, loop, tmp_path, monkeypatch):
        monkeypatch.setattr(flow, "MAX_ITERATIONS", 20)
        assert len(read(loop(tmp_path), outputs=["y"], constants={"count": 20})) == 20
        with pytest.raises(ModelError, match="'loop': the loop runs more than the limit"):
            read(tmp_path / "model.pb", outputs=["y"], constants={"count": 21})


def test_a_tensor_inside_a_loop_cannot_be_an_output(tmp_path):
    with pytest.raises(ModelError, match="cut inside its loop"):
        read(doubling_frame(tmp_path), outputs=["x/sum"], constants={"count": 2})
