import subprocess
import sys

import pytest

from modelbuild.base.messages import displayable
from modelbuild.graph.files import write_graph
from tests.support.graphs import graph_of
from tests.support.project import CHECKOUT, Project

STEERING = "\x1b]0;title\x07\x9b2J\r"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("at https://ci:s3cret@host/a.onnx?token=s3cret now", "at https://host/a.onnx?... now"),
        ("'/top/HTTP:/s3cret@host/a#s3cret'", "'/top/HTTP:/host/a?...'"),
        ("a\x1b[2J\u202eb\n\té 数", "a\\x1b[2J\\u202eb\n\té 数"),
    ],
)
def test_displayable(text, wanted):
    assert displayable(text) == wanted


def test_a_models_names_neither_steer_a_terminal_nor_break_a_narrow_one(tmp_path):
    project, name = Project(tmp_path, "env.NetDef('数', 'm.onnx', outputs=['absent'])"), f"数{STEERING}"
    write_graph(graph_of(lambda g, x: g.Relu(x), **{name: (1, 4)}), project / "m.onnx")
    narrow = {"PYTHONIOENCODING": "cp1252"}
    runs = [
        project.modelbuild("inspect", "m.onnx", "--layers", **narrow),
        project.modelbuild("convert", "m.onnx", "--to", "netdef", "-o", "数", **narrow),
        project.modelbuild("convert", "m.onnx", "--to", "netdef", "-o", "m", "--inputs", "absent=2,2", **narrow),
        project.scons(**narrow),
    ]
    assert [run.status for run in runs] == [0, 0, 1, 2]
    assert not any(control in run.log for run in runs for control in "\x1b\x07\x9b")
    assert not any("Unicode" in run.log for run in runs)


def test_telemetry_is_off_before_onnxruntime_can_load():
    script = "import os, sys, modelbuild; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, env={}, capture_output=True, text=True)
    assert printed.stdout.split() == ["1", "False"]
