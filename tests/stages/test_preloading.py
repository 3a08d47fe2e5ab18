import subprocess
import sys

import pytest

PROBE = """
import sys
from modelbuild.execution.call import Preload, preload
preload([Preload("modelbuild.stages." + sys.argv[1], sys.argv[2] or None)])
print(sys.argv[3] in sys.modules)
"""


@pytest.mark.parametrize(
    ("stage", "target", "module"),
    [
        ("emit", "netdef", "modelbuild.targets.netdef.target"),
        ("quantize", "onnx", "modelbuild.targets.onnx.target"),
        ("check", "hexagon", "modelbuild.targets.hexagon.loader"),
        ("check_and_widen", "qnn", "modelbuild.targets.qnn.loader"),
        ("reference", "", "onnxruntime"),
        ("calibrate", "", "onnxruntime"),
    ],
)
def test_a_stage_preloads_what_its_run_would_import(stage, target, module):
    """A worker hides any failure of `preload`, so only this test would show one."""
    printed = subprocess.check_output([sys.executable, "-c", PROBE, stage, target, module], text=True)
    assert printed.split() == ["True"]
