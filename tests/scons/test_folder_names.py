"""Folders whose names are not UTF-8, as an old zip leaves them."""

import json
import os
import sys

import onnx
import pytest
from PIL import Image

from tests.support.project import CHECKOUT, Project

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names are Unicode")
def test_every_step_works_in_such_a_folder(tmp_path):
    body = """
model = env.Model("build/m", "m.onnx", calibration="samples")
artifacts = [env.Onnx("out/a", model), env.NetDef("out/b", model, precision="uint8")]
env.EmbedModel("out/linked", artifacts[1])
env.ModelReport("out/report", artifacts)
"""
    project = Project(tmp_path / LATIN_1, body)
    scratch = tmp_path / "plain"
    scratch.mkdir()
    model = onnx.load(CHECKOUT / "models/shapes/shapes.onnx")
    onnx.save(model, scratch / "m.onnx", save_as_external_data=True, location="m.data")
    for file in scratch.iterdir():
        project.add(file, file.name)
    (project / "samples").mkdir()
    for angle in range(0, 360, 45):
        Image.linear_gradient("L").rotate(angle).save(project / f"samples/{LATIN_1}{angle}.png")
    project.build()
    for report in project.contents("out/a.onnx.check.json", "out/b.pb.check.json"):
        assert json.loads(report)["reference"]["kind"] == "source"
