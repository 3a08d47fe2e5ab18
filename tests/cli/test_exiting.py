"""The command ends without Python's own clean-up where it can, and loses nothing by that."""

import subprocess
import sys

import pytest

from tests.support.checking import source
from tests.support.project import CHECKOUT

READER = """
from modelbuild.custom import reads

@reads("Twice")
def twice(g, x):
    return g.Add(x, x)
"""


def converted(folder, code, op="acme.Twice"):
    model = source(folder / "m.onnx", f"(float[1,4] x) => (float[1,4] y) {{ y = {op}(x) }}")
    (folder / "readers.py").write_text(READER + code.replace("KEPT", repr(str(folder / "kept"))))
    flags = ["--to", "onnx", "-o", folder / "out", "--no-check", "--readers", folder / "readers.py"]
    command = [sys.executable, "-m", "modelbuild", "convert", model, *flags]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    "code",
    [
        "log = open(KEPT, 'w')\nlog.write('text')",
        "import atexit, pathlib\natexit.register(pathlib.Path(KEPT).write_text, 'text')",
    ],
)
def test_what_a_reader_leaves_for_the_end_is_written(tmp_path, code):
    assert converted(tmp_path, code).returncode == 0
    assert (tmp_path / "kept").read_text() == "text"


def test_the_status_and_the_output_reach_a_pipe(tmp_path):
    done, failed = converted(tmp_path, ""), converted(tmp_path, "", "acme.Unknown")
    assert (done.returncode, done.stdout.strip()) == (0, str(tmp_path / "out.onnx"))
    assert failed.returncode == 1
    assert "the operator is not supported" in failed.stderr
