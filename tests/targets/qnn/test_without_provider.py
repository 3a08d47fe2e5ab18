"""Everything around the provider, with a stand-in that wraps the QDQ model as it is and runs that on the CPU."""

import platform
import sys

import onnx
import pytest
from onnx import TensorProto, helper

import modelbuild
from modelbuild.base.errors import BrokenInstallation, ModelError
from modelbuild.graph import Source
from modelbuild.runtime import detection
from modelbuild.runtime.session import Session
from modelbuild.targets.qnn import compiler, loader, process
from modelbuild.targets.qnn.process import ProviderError, ProviderProcess
from modelbuild.targets.qnn.spec import COMPATIBILITY_KEY, SPEC, Options
from tests.conformance.building import Workspace
from tests.conformance.variants import Variant
from tests.support.checking import cnn, command, convert
from tests.support.graphs import feeds_for, graph_of, weights


class StandIn:
    refuses, log, wrong_in = None, "", frozenset()

    def __init__(self, soc_model):
        self.soc_model = soc_model

    def call(self, method, argument):
        return getattr(self, method)(argument)

    def close(self):
        pass

    def compile(self, content):
        qdq = onnx.load_from_string(content).graph
        if self.refuses in {node.op_type for node in qdq.node}:
            raise ProviderError("it failed", self.log)
        ports = [[port.name for port in side] for side in (qdq.input, qdq.output)]
        node = helper.make_node("EPContext", *ports, domain="com.microsoft", ep_cache_context=content)
        imports = [helper.make_opsetid(*entry) for entry in (("qti_aisw", 1000), ("com.microsoft", 1), ("", 21))]
        model = helper.make_model(helper.make_graph([node], "model", qdq.input, qdq.output), opset_imports=imports)
        helper.set_model_props(model, {COMPATIBILITY_KEY: f"v2:6:2.53.0:5.53.0:75:{self.soc_model}:0:0"})
        return model.SerializeToString()

    def load(self, content):
        qdq = onnx.load_from_string(content).graph.node[0].attribute[0].s
        is_wrong = any(tensor.data_type in self.wrong_in for tensor in onnx.load_from_string(qdq).graph.initializer)
        self.session, self.sign = Session(qdq), -1 if is_wrong else 1

    def run(self, feeds):
        return [self.sign * result for result in self.session.run(feeds).values()]


@pytest.fixture
def stand_in(monkeypatch):
    for module in (compiler, loader):
        monkeypatch.setattr(module, "ProviderProcess", StandIn)
    monkeypatch.setattr(loader, "LOADER", loader.LOADER._replace(runtime=lambda: "a stand-in"))


@pytest.fixture
def missing(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)


def built(folder, body, **shapes):
    graph = graph_of(body, **shapes)
    Workspace(folder, graph, [feeds_for(graph, 1, seed) for seed in range(4)]).build(Variant("qnn", SPEC, Options()))
    return folder / "qnn.onnx"


def dense(g, x):
    return g.Relu(g.Gemm(x, weights(4, 8), weights(4)))


def test_the_file_describes_itself_and_is_told_from_an_onnx_one(tmp_path, stand_in, missing):
    path = built(tmp_path, dense, x=(1, 8))
    model = onnx.load(path)
    assert (model.ir_version, [entry.domain for entry in model.opset_import]) == (10, ["", "com.microsoft"])
    path.with_suffix(".onnx.json").unlink()
    found = command("inspect", path, "--json").json
    assert found["description"] == "QNN 2.53.0 context binary for SM8650, HTP v75"
    assert (found["operators"], found["macs"], found["weight_bytes"]) == (
        {"Quantize": 1, "Gemm": 1, "Relu": 1},
        32,
        32 + 4 * 4,
    )
    assert detection.load(convert(cnn(tmp_path / "m.onnx"))).description.startswith("ONNX")


@pytest.mark.parametrize(("key", "value"), [(COMPATIBILITY_KEY, "v2"), ("modelbuild.operations", "[[1]]")])
def test_damaged_metadata_is_an_error(tmp_path, stand_in, key, value):
    path = built(tmp_path, dense, x=(1, 8))
    model = onnx.load(path)
    helper.set_model_props(model, {entry.key: entry.value for entry in model.metadata_props} | {key: value})
    onnx.save(model, path)
    done = command("inspect", path)
    assert (done.status, key in done.err) == (1, True)


@pytest.mark.parametrize("wrong_in", [{TensorProto.UINT8}, {TensorProto.UINT8, TensorProto.UINT16}])
def test_a_failed_check_names_uint16_only_if_that_passes(tmp_path, stand_in, monkeypatch, wrong_in):
    monkeypatch.setattr(StandIn, "wrong_in", wrong_in)
    with pytest.raises(ModelError, match="failed its check") as failure:
        built(tmp_path, dense, x=(1, 8))
    assert ('precision="uint16"' in str(failure.value)) == (TensorProto.UINT16 not in wrong_in)


@pytest.mark.parametrize(
    ("log", "soc", "reason"),
    [
        ("", "SM8650", r"the compiler refuses Exp of float32\[1, 4\]: it failed"),
        ("EP does not support OrtNodeUnit for Exp node 'e_token_2': No.\n", "SM8650", r"the compiler .*: No\.\n"),
        ("", "SM8635", "its Exp stays in float, and SM8635 has no float arithmetic"),
    ],
)
def test_the_compilers_refusal_names_the_sources_node(stand_in, monkeypatch, log, soc, reason):
    def body(g, x):
        for op in ("Tanh", "Sigmoid", "Exp", "Sqrt", "Neg"):
            g.sources = (Source(f"the_{op}", op),)
            (x,) = g.apply(op, g.FakeQuantize(x, scale=0.1, zero_point=9) if op == "Sigmoid" else x)
            g.name(x, op[0].lower() if op == "Exp" else op)
        return x

    monkeypatch.setattr(StandIn, "refuses", "Exp")
    monkeypatch.setattr(StandIn, "log", log)
    with pytest.raises(ModelError, match=f"for {soc}:\n  Exp 'the_Exp': {reason}"):
        compiler.emit(graph_of(body, x=(1, 4)), Options(soc=soc))


def test_without_the_extra_building_and_running_say_what_to_install(tmp_path, stand_in, missing, monkeypatch):
    path = built(tmp_path, dense, x=(1, 8))
    for module in (compiler, loader):
        monkeypatch.setattr(module, "ProviderProcess", ProviderProcess)
    with pytest.raises(ModelError, match=r'pip install "\.\[qnn\]"'):
        compiler.emit(graph_of(dense, x=(1, 8)), Options())
    with pytest.raises(ModelError, match=r'pip install "\.\[qnn\]"'):
        modelbuild.run(path, {"x": weights(1, 8)})


def test_another_platform_is_named(missing, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(ModelError, match=r"needs Linux x86_64.*this is Darwin x86_64.*\[qnn\]"):
        ProviderProcess(57)


def test_a_provider_that_fails_to_import_is_a_broken_installation(tmp_path, monkeypatch, capfd):
    (tmp_path / "onnxruntime_qnn.py").write_text("print('chatter', flush=True); raise ImportError('glibc is too old')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(process, "require_provider", lambda: None)
    with pytest.raises(BrokenInstallation, match="fails to start: glibc is too old"):
        ProviderProcess(57)
    assert capfd.readouterr() == ("", "")
