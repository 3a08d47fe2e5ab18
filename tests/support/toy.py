"""Projects built by a copy of modelbuild whose stages are toys (see `toy_stage`), and all else real."""

import shutil
from pathlib import Path

from tests.support.project import CHECKOUT, Project

_STAGES = (
    *("prepare", "frontend", "custom_frontend", "fuse", "calibrate", "write_lock", "read_lock", "quantize"),
    *("trial_for_lock", "emit", "reference", "check", "budget", "unity_class"),
)
_STAGE = """from modelbuild.stages.toy import run_as


def run(**arguments):
    return run_as({name!r}, arguments)


def never_called():
    import numpy  # so that a library's version is part of the signature
"""


def copy_with_toy_stages(root):
    """Make `root` a folder from which that copy can be imported."""
    package = shutil.copytree(CHECKOUT / "modelbuild", root / "modelbuild")
    shutil.copyfile(Path(__file__).with_name("toy_stage.py"), package / "stages/toy.py")
    for name in _STAGES:
        (package / f"stages/{name}.py").write_text(_STAGE.format(name=name))
    return root


def toy_project(root, package_root, body, **files):
    """Each keyword is a model: `a="text"` is the file `a.onnx`."""
    project = Project(root, body, package_root=package_root)
    for name, content in files.items():
        project.write(f"{name}.onnx", f"{content}\n")
    return project


def naming_weights(location):
    """A toy model that names an external file as ONNX does."""
    return b"\x3a\0model\n\x08location\x12" + bytes([len(location)]) + location.encode()
