import pytest

import modelbuild
from modelbuild.cli import COMMANDS, main
from modelbuild.graph.files import write_graph
from tests.support.graphs import graph_of
from tests.support.project import Project


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: modelbuild {command}" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"modelbuild {modelbuild.__version__}\n"


@pytest.mark.parametrize("words", [[], ["frobnicate"]])
def test_no_known_command_is_a_wrong_call(words):
    with pytest.raises(SystemExit, match="2"):
        main(words)


def test_the_log_says_why_a_step_ran_and_why_a_pattern_did_not_fuse(tmp_path):
    def body(g, x):
        gate = g.name(g.Sigmoid(x), "gate")
        return g.Add(g.Mul(x, gate), g.Tanh(gate))

    project = Project(tmp_path, "env.Model('m', 'm.onnx', MODELBUILD_VERBOSE=1)")
    write_graph(graph_of(body, x=(1, 4)), project / "m.onnx")
    words = ("convert", "m.onnx", "--to", "onnx", "-o", "out/m", "--no-check")
    assert "modelbuild." not in project.modelbuild(*words).log
    for log in (project.modelbuild(*words, "-v").log, project.build().log):
        assert "swish matches Mul" in log
        assert "'gate' is used outside the pattern" in log
        assert "no cache is in use" in log
    write_graph(graph_of(body, x=(1, 5)), project / "m.onnx")
    assert "runs, since `m.onnx' changed" in project.build().log
