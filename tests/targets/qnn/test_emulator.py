"""Qualcomm's own compiler and emulator. These tests skip without the `qnn` extra."""

import numpy as np
import onnx
import pytest

import modelbuild
from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder
from modelbuild.graph.files import read_graph
from modelbuild.runtime import detection
from modelbuild.stages import quantize
from modelbuild.targets.qnn import compiler
from modelbuild.targets.qnn.spec import Options
from tests.support.checking import check_file, cnn, command, samples
from tests.support.emitting import emit_graph
from tests.support.graphs import feeds_for, run_graph, weights
from tests.support.htp_forms import FORMS, after_a_layer
from tests.support.project import Project
from tests.support.quantizing import Bench, sqnr

pytest.importorskip("onnxruntime_qnn")


@pytest.mark.parametrize(("precision", "least"), [("uint8", 25), ("uint16", 35)])
def test_the_rewritten_forms_give_the_cpus_numbers(tmp_path, precision, least):
    graph = after_a_layer(*FORMS.values())
    bench, feeds = Bench(tmp_path, graph).calibrate(2, method="minmax"), feeds_for(graph, seed=1)
    built, path = {"target": "qnn", "options": {"precision": precision}}, tmp_path / "m.onnx"
    quantize.run(fused=bench.fused, statistics=bench.lock, qdq=bench.qdq, **built)
    emit_graph(graph=bench.qdq, files=[path], manifest=tmp_path / "m.onnx.json", layers=tmp_path / "layers", **built)
    got, wanted = modelbuild.run(path, feeds), run_graph(read_graph(bench.qdq), feeds)
    same = [
        sqnr(got[name], right) > least if right.dtype.kind == "f" else np.array_equal(got[name], right)
        for name, right in wanted.items()
    ]
    assert [name for name, is_same in zip(FORMS, same, strict=True) if not is_same] == []


def test_a_refusal_that_only_the_compiler_finds_names_the_node():
    g = Builder()
    g.output(g.Gather(g.input("x", (2, 6), "uint8"), np.array([3, 1]), axis=1), "picked")
    with pytest.raises(ModelError, match=r"Gather 'picked': the compiler refuses Gather of uint8\[2, 6\]"):
        compiler.emit(g.finish(), Options())


def test_a_build_for_two_chips(tmp_path):
    first, second = Project(tmp_path / "first"), Project(tmp_path / "elsewhere" / "second")
    declared = """
model = env.Model("build/m", "m.onnx", calibration="c.npz", lock="m.lock")
new = env.Qnn("out/new", model, soc="sm8750")
"""
    for project in (first, second):
        cnn(project / "m.onnx")
        samples(project / "c.npz", image=weights(4, 4, 8, 8))
    first.declare(f"""{declared}
old = env.Qnn("out/old", model, soc=43, budget={{"macs": 30000}})
env.EmbedModel("out/embedded", new)
env.ModelReport("out/report", [old, new])
env.ModelRelease("out/release", [old, new])
""")
    first.build("lock-models")
    build = first.build("-j2")
    assert [build.steps.count(name) for name in ("Quantize", "Qnn", "Release")] == [1, 2, 1]
    assert "LIBNATIVE" not in build.log
    assert "onnxruntime:" not in build.log

    old, new = first / "out/old.onnx", first / "out/new.onnx"
    assert [node.op_type for node in onnx.load(new).graph.node] == ["EPContext"]
    assert detection.load(old).description.endswith("SM8550, HTP v73")
    assert "emulation of the HTP" in check_file(new)["ran_on"]["description"]
    assert command("diff", old, new, "--json").json["numbers"]["scores"]["cosine"] > 0.99
    assert modelbuild.run(new, {"image": weights(1, 4, 8, 8)})["scores"].sum() == pytest.approx(1, abs=0.05)

    second.declare(declared.replace('soc="sm8750"', "soc=69, check=False"))
    second.add(first / "m.lock", "m.lock")
    second.build("-j1")
    assert second.contents("out/new.onnx") == first.contents("out/new.onnx")
