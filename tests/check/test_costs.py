import pytest

from modelbuild.check.summary import costs_of
from modelbuild.runtime.program import Operation, TensorInfo
from tests.support.checking import cnn, command
from tests.support.project import Project

MACS = 9_216 + 18_432 + 2_048


def test_peak_memory_holds_a_tensor_until_its_last_reader():
    x, a, b, c, y = (
        TensorInfo(name, (-1, size), "uint8") for name, size in zip("xabcy", (1, 10, 100, 20, 2), strict=True)
    )
    steps = [("x", a), ("a", b), ("b", c), ("acc", y)]
    operations = [Operation(result.name, "Op", tuple(reads), (result,), weight_bytes=1000) for reads, result in steps]
    assert costs_of(operations, [x], [y], 0).peak_memory == 4000 + 10 + 100 + 20


@pytest.mark.parametrize("target", ["netdef", "barracuda", "onnx"])
@pytest.mark.parametrize("cost", ["bytes", "macs", "peak_memory"])
def test_a_budget_holds_to_the_unit(tmp_path, target, cost):
    def build(*flags):
        return command(
            "convert", cnn(tmp_path / "m.onnx"), "--to", target, "-o", tmp_path / "out", "--no-check", *flags
        )

    spent = command("inspect", build().out.split()[0], "--json").json[cost]
    assert cost != "macs" or spent == MACS
    assert build("--budget", f"{cost}={spent}").status == 0
    refused = build("--budget", f"{cost}={spent - 1}")
    assert refused.status == 1
    assert f"{cost} is {spent:,}, which is 1 above" in refused.err


def test_scons_keeps_an_artifact_over_budget_from_its_place_even_unchecked(tmp_path):
    call = "env.NetDef('out/m', 'm.onnx', check=False, budget={{'macs': {}}})".format
    project = Project(tmp_path, call(MACS))
    cnn(project / "m.onnx")
    project.build()
    assert project.files("out") == ["m.data", "m.pb", "m.pb.json"]
    project.declare(call(MACS - 1))
    for _ in range(2):
        build = project.fails()
        assert build.steps == ["Check"]
        assert "over its budget" in build.log
        assert project.files("out") == []
