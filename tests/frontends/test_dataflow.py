import onnx

from modelbuild.base import limits
from tests.support.graphs import ops
from tests.support.sources import onnx_file, read, refusal

PORTS = "(float[1, 4] x) => (float[1, 4] y)"


def test_every_node_at_fault_is_in_one_message(tmp_path):
    nodes = """{
        fine = Relu(x)
        a = acme.Frob(fine)
        b = Neg(a)
        c = acme.Nix(b)
        d = LeakyRelu<slope = 1.0>(c)
        e = Transpose<perm = [0, 0]>(x)
        unread = acme.Unread(x)
        y = Sum(d, e, ghost)
    }"""
    lines = refusal(onnx_file(tmp_path, PORTS + nodes)).splitlines()
    faults = [line.split(":")[0].strip() for line in lines[1:-1]]
    assert faults == ["Frob 'a'", "Nix 'c'", "LeakyRelu 'd'", "Transpose 'e'", "Tensor 'ghost'"]
    assert "outputs=['fine']" in lines[-1]


def test_cycle_is_named_and_can_be_cut(tmp_path):
    model = onnx_file(tmp_path, PORTS + "{ a = Add(x, b) b = Relu(a) y = Neg(b) }")
    assert "the nodes 'b', 'a' form a cycle" in refusal(model)
    assert ops(read(model, inputs={"a": [1, 4]})) == ["Relu", "Neg"]


def test_tensor_with_two_makers_is_refused(tmp_path):
    assert "both make the tensor 'y'" in refusal(onnx_file(tmp_path, PORTS + "{ y = Relu(x) y = Neg(x) }"))


def test_node_order_and_metadata_do_not_reach_the_graph(tmp_path):
    first = onnx_file(tmp_path, PORTS + "{ a = Relu(x) b = Neg(x) y = Add(a, b) }")
    second = onnx_file(tmp_path, PORTS + "{ y = Add(a, b) b = Neg(x) a = Relu(x) }")
    model = onnx.load(second)
    model.producer_name = model.doc_string = model.graph.name = model.graph.node[0].doc_string = "another"
    onnx.save(model, second)
    read(first), read(second)
    assert (tmp_path / "model0.graph").read_bytes() == (tmp_path / "model1.graph").read_bytes()


def test_chain_deeper_than_the_stack_is_read_and_one_past_the_limit_is_not(tmp_path, monkeypatch):
    chain = "".join(f" t{index + 1} = Neg(t{index})" for index in range(1500))
    model = onnx_file(tmp_path, f"(float[1] t0) => (float[1] t1500) {{ {chain} }}")
    assert len(read(model)) == 1500
    monkeypatch.setattr(limits, "MAX_NODES", 1000)
    assert "past the limit of 1,000" in refusal(model)


def test_huge_constant_is_refused_before_it_is_made(tmp_path):
    model = onnx_file(tmp_path, PORTS + "{ filler = ConstantOfShape(size) y = Add(x, filler) }", size=[1 << 20] * 2)
    assert "ConstantOfShape 'filler': a constant of" in refusal(model)
