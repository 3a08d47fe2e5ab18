import hashlib
import json
import zipfile
from pathlib import Path

import pytest

from modelbuild import ModelError, __version__
from modelbuild.cli import main
from modelbuild.shipping import release
from modelbuild.stages import release as stage
from tests.support.checking import source
from tests.support.project import CHECKOUT, Project

FORMAT_1 = Path(__file__).parents[1] / "data/shipping/release-format-1.zip"
BODY = """
model = env.Model("build/shapes", "shapes/shapes.onnx")
artifacts = [env.NetDef("out/arm/shapes", model, precision="fp16"), env.Barracuda("out/unity/shapes", model)]
env.ModelRelease("dist/models.zip", artifacts[::{step}])
"""


def checkout(folder, body):
    project = Project(folder, body)
    project.add(CHECKOUT / "models/shapes", "shapes")
    return project


def test_a_release_is_the_same_from_anywhere_and_never_holds_an_edit(tmp_path):
    one, other = checkout(tmp_path / "a", BODY.format(step=1)), checkout(tmp_path / "b é/c", BODY.format(step=-1))
    one.build()
    other.build("out")
    other.write("out/arm/shapes.data", b"edited")
    other.build("-j2", TZ="Asia/Tokyo", LC_ALL="C", PYTHONHASHSEED=3)
    assert one.contents("dist/models.zip") == other.contents("dist/models.zip")

    with zipfile.ZipFile(one / "dist/models.zip") as archive:
        shipped = ["arm/shapes.data", "arm/shapes.pb", "arm/shapes.pb.json", "unity/shapes.nn", "unity/shapes.nn.json"]
        assert archive.namelist() == [*shipped, release.PROVENANCE, release.SUMS]
        assert [archive.read(name) for name in shipped] == one.contents(*(f"out/{name}" for name in shipped))
        predicate = json.loads(archive.read(release.PROVENANCE))["predicate"]
    built = predicate["buildDefinition"]["externalParameters"]["arm/shapes.pb"]
    source = hashlib.sha256(*one.contents("shapes/shapes.onnx")).hexdigest()
    assert built["sources"] == [{"name": "shapes.onnx", "digest": {"sha256": source}}]
    assert built["options"]["precision"] == "fp16"
    assert predicate["runDetails"]["builder"]["version"] == {"modelbuild": __version__}
    assert main(["verify", str(one / "dist/models.zip")]) == 0


@pytest.mark.parametrize(
    ("artifact", "words"),
    [
        ("env.Hexagon('m', 'shapes/shapes.onnx', calibration='shapes/samples')", "lock-models"),
        ("'shapes/shapes.pb'", "not an artifact"),
    ],
)
def test_what_cannot_be_vouched_for_is_refused(tmp_path, artifact, words):
    assert words in checkout(tmp_path, f"env.ModelRelease('models.zip', [{artifact}])").fails().log


def test_an_artifact_that_was_never_compared_needs_check_false(tmp_path):
    body = "env.ModelRelease('models.zip', env.Onnx('m', 'noise.onnx', check={}))".format
    project = Project(tmp_path, body(True))
    source(project / "noise.onnx", "(float[1,8] x) => (float[1,8] y) { y = RandomUniformLike(x) }")
    assert "m.onnx was never compared" in project.fails().log
    project.declare(body(False))
    project.build()
    with zipfile.ZipFile(project / "models.zip") as archive:
        built = json.loads(archive.read(release.PROVENANCE))["predicate"]["buildDefinition"]["externalParameters"]
    assert built["m.onnx"]["options"]["check"] is False


def test_a_file_that_is_not_the_checked_one_is_refused(tmp_path):
    (tmp_path / "placed").write_text("edited")
    (tmp_path / "checked").write_text("proven")
    files = {"files": [tmp_path / "placed"], "checked": [tmp_path / "checked"], "archive": tmp_path / "x.zip"}
    with pytest.raises(ModelError, match="not the file that passed the check"):
        stage.run(**files, reports=[], sources=[], listings=[], names=["placed"], artifacts={})


def test_format_1_still_verifies():
    assert release.verify(FORMAT_1) == (["m.nn", "m.nn.json", release.PROVENANCE, release.SUMS], [])


def repacked(path, change):
    with zipfile.ZipFile(FORMAT_1) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in change(members).items():
            if content is not None:
                archive.writestr(name, content)
    return str(path)


def resummed(members):
    old, new = (hashlib.sha256(content).hexdigest().encode() for content in (members["m.nn"], b"other"))
    return members | {"m.nn": b"other", release.SUMS: members[release.SUMS].replace(old, new)}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda members: members | {"m.nn": b"other"}, "'m.nn' does not match SHA256SUMS"),
        (resummed, "'m.nn' does not match provenance"),
        (lambda members: members | {"m.nn": None}, "'m.nn' is missing"),
        (lambda members: members | {"extra": b""}, "'extra' is not listed"),
        (lambda members: members | {release.SUMS: None}, "it has no SHA256SUMS"),
        (lambda members: members | {release.SUMS: b"nonsense"}, "line 1"),
        (lambda members: members | {release.PROVENANCE: b"[]"}, "not the provenance"),
        (lambda m: m | {release.PROVENANCE: m[release.PROVENANCE].replace(b"release:1", b"release:99")}, "newer"),
    ],
)
def test_verify_names_what_changed(tmp_path, capsys, change, words):
    assert main(["verify", repacked(tmp_path / "changed.zip", change)]) == 1
    assert words in capsys.readouterr().err


def test_verify_refuses_a_truncated_archive(tmp_path, capsys):
    (tmp_path / "cut.zip").write_bytes(FORMAT_1.read_bytes()[:-30])
    assert main(["verify", str(tmp_path / "cut.zip")]) == 1
    assert "not a whole zip file" in capsys.readouterr().err


def test_an_artifact_outside_the_checkout_brings_no_folders_name_in(tmp_path):
    body = """
both = [env.NetDef("out/m", "shapes/shapes.onnx"), env.Barracuda("../game/Assets/m", "shapes/shapes.onnx")]
env.ModelRelease("models.zip", both)
"""
    one, other = (checkout(tmp_path / name, body) for name in ("a-prototype", "job/4711"))
    one.build()
    other.build()
    assert one.contents("models.zip") == other.contents("models.zip")
    assert release.verify(one / "models.zip")[0][:3] == ["external/m.nn", "external/m.nn.json", "m.data"]


def test_no_byte_can_change_unseen(tmp_path):
    original, path = FORMAT_1.read_bytes(), tmp_path / "changed.zip"
    headers = [*range(40), *range(len(original) - 300, len(original))]
    flipped = [original[:at] + bytes([original[at] ^ 1]) + original[at + 1 :] for at in headers]
    for content in [b"before" + original, original + b"after", *flipped]:
        path.write_bytes(content)
        assert main(["verify", str(path)]) == 1
