import numpy as np

from modelbuild.base import limits
from tests.support.graphs import ops
from tests.support.sources import assert_as_onnxruntime, onnx_file, refusal

PORTS = "(float[N, 4] x) => (y)"
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1, "acme": 1]>'


def test_functions_pass_on_attributes_defaults_and_absent_inputs(tmp_path):
    functions = f"""
        {LOCAL} Inner<slope: float = 0.5>(a, low) => (b) {{ t = LeakyRelu<alpha: float = @slope>(a) b = Clip(t, low) }}
        {LOCAL} Outer<leak>(a) => (b) {{ t = local.Inner<slope: float = @leak>(a) b = local.Inner(t) }}"""
    graph = assert_as_onnxruntime(onnx_file(tmp_path, PORTS + "{ y = local.Outer<leak = 0.25>(x) }", 18, functions))
    assert [(node.sources[0].name, node.attrs["alpha"]) for node in graph] == [("y/t/t", 0.25), ("y/b/t", 0.5)]


def test_faults_inside_functions_are_named_by_their_path(tmp_path):
    function = f"{LOCAL} Block(a) => (b) {{ b = acme.Frob(a) }}"
    message = refusal(onnx_file(tmp_path, PORTS + "{ t = local.Block(x) y = local.Block(t) }", 18, function))
    assert "Frob 't/b'" in message
    assert "Block 'y': the function holds 'Frob'" in message


def test_function_that_calls_itself_is_refused(tmp_path):
    function = f"{LOCAL} Again(a) => (b) {{ t = local.Again(a) u = local.Again(a) b = Add(t, u) }}"
    assert "calls itself" in refusal(onnx_file(tmp_path, PORTS + "{ y = local.Again(x) }", 18, function))


def test_calls_that_multiply_stop_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 500)
    functions = "".join(f"{LOCAL} F{i}(a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}" for i in range(40))
    functions += f"{LOCAL} F40(a) => (b) {{ b = Identity(a) }}"
    assert "past the limit of 500" in refusal(onnx_file(tmp_path, PORTS + "{ y = local.F0(x) }", 18, functions))


def test_known_condition_picks_a_branch(tmp_path):
    nodes = """{
        width = Shape<start = 1>(x)
        wide = Greater(width, two)
        y = If(wide) <then_branch = a() => (t) { t = Relu(x) }, else_branch = b() => (e) { e = Det(x) }>
    }"""
    assert ops(assert_as_onnxruntime(onnx_file(tmp_path, PORTS + nodes, two=[2]))) == ["Relu"]


def test_unknown_condition_keeps_both_branches(tmp_path):
    nodes = """{
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        y = If(positive) <then_branch = a() => (t) { t = Relu(x) }, else_branch = b() => (e) { e = Neg(x) }>
    }"""
    assert "Where" in ops(assert_as_onnxruntime(onnx_file(tmp_path, PORTS + nodes, zero=np.float32(0))))


LOOP = """last, y = Loop(count, yes, x) <body = body(int64 i, bool going, float[N, 4] sum) => (on, next, seen) {
    on = Less(i, two)
    next = Add(sum, x)
    seen = Neg(sum)
}>"""


def test_loop_is_unrolled_until_its_condition_fails(tmp_path):
    graph = assert_as_onnxruntime(onnx_file(tmp_path, f"{PORTS} {{ {LOOP} }}", count=5, yes=True, two=2))
    assert graph.fetches[0].dims == (3, -1, 4)


def test_loop_of_unknown_length_is_refused(tmp_path):
    source = onnx_file(tmp_path, f"(float[N, 4] x, int64 count) => (y) {{ {LOOP} }}", yes=True, two=2)
    assert "Loop 'last': the number of iterations depends on the model's inputs" in refusal(source)


def test_a_loop_whose_size_shows_at_once_is_refused_before_it_is_unrolled(tmp_path, monkeypatch):
    loop = """{ y = Loop(count, yes, x) <body = body(int64 i, bool going, float[N, 4] sum) => (on, next) {
        on = Identity(going)
        half = Tanh(sum)
        next = Add(half, x)
    }> }"""
    message = refusal(onnx_file(tmp_path, PORTS + loop, count=np.int64(10**6), yes=np.True_))
    assert "Loop 'y': 1,000,000 steps are past the limit of 10,000 iterations" in message
    monkeypatch.setattr(limits, "MAX_NODES", 500)
    message = refusal(onnx_file(tmp_path, PORTS + loop, count=np.int64(300), yes=np.True_))
    assert "Loop 'y': 300 steps of 2 nodes each are past the limit of 500 nodes" in message
