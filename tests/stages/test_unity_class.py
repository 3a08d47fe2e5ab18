import shutil
import subprocess

import pytest

from modelbuild.runtime.manifest import Manifest, Port
from modelbuild.stages import unity_class

AWKWARD_NAMES = [
    '"; Evil(); //',
    "a\\b\nc\u2028",
    "图像\U0001f600",
    "123",
    "a_b",
    "a/b",
    "class",
    "name",
    "inputs",
    "*/",
]


def port(name, shape=(-1, 1, 1, 4)):
    return Port(name, shape, "float32", name, shape, "float32", (0, 1, 2, 3))


def generated(folder, manifest, **options):
    (folder / "model.nn.json").write_text(manifest.text())
    unity_class.run(manifest=folder / "model.nn.json", code=folder / "Model.cs", **options)
    return (folder / "Model.cs").read_text(encoding="ascii")


def test_it_lists_names_shapes_and_state(tmp_path):
    manifest = Manifest("barracuda", {}, [port("rnn/in:0")], [port("next", (1, 2, 3, 4))], {"rnn/in:0": "next"})
    lines = [line.strip() for line in generated(tmp_path, manifest, name="Face", namespace="Game.event").splitlines()]
    assert [line for line in lines[1:] if line not in "{}"] == [
        "namespace Game.@event",
        "public static class Face",
        "public static class Inputs",
        "public static class RnnIn0",
        'public const string Name = "rnn/in:0";',
        "/// <summary>-1 is the batch.</summary>",
        "public static readonly int[] Shape = { -1, 1, 1, 4 };",
        "public static class Outputs",
        "public static class Next",
        'public const string Name = "next";',
        "public static readonly int[] Shape = { 1, 2, 3, 4 };",
        "public static class State",
        "public static class RnnIn0",
        'public const string Input = "rnn/in:0";',
        'public const string Output = "next";',
    ]


def test_names_from_a_model_stay_text(tmp_path):
    code = generated(tmp_path, Manifest("barracuda", {}, list(map(port, AWKWARD_NAMES)), []), name="face-model")
    literals = [line.split(" = ", 1)[1].removesuffix(";") for line in code.splitlines() if " Name = " in line]
    assert all(literal.count('"') == 2 for literal in literals)
    units = [literal[1:-1].encode().decode("unicode_escape") for literal in literals]
    assert [text.encode("utf-16", "surrogatepass").decode("utf-16") for text in units] == AWKWARD_NAMES
    classes = [line.split()[-1] for line in code.splitlines() if "static class" in line]
    assert classes[0] == "FaceModel"
    assert len(set(classes)) == len(classes)
    assert all(name.isidentifier() for name in classes)


def test_names_outside_ascii_keep_their_identifiers_whatever_stands_beside_them(tmp_path):
    def classes(name, tensors):
        code = generated(tmp_path, Manifest("barracuda", {}, list(map(port, tensors)), []), name=name)
        return [line.split()[-1] for line in code.splitlines() if "static class" in line]

    assert classes("顔", ["左", "右"]) == ["u9854", "Inputs", "u5de6", "u53f3"]
    assert classes("手", ["右"]) == ["u624b", "Inputs", "u53f3"]


@pytest.mark.skipif(not shutil.which("mcs"), reason="there is no C# compiler")
def test_it_compiles_without_a_warning(tmp_path):
    generated(tmp_path, Manifest("barracuda", {}, list(map(port, AWKWARD_NAMES)), []), name="Inputs", namespace="class")
    subprocess.run(["mcs", "-target:library", "-warnaserror", "Model.cs"], cwd=tmp_path, check=True)


def test_preprocessing_has_a_class_that_never_takes_the_name_of_the_outer_one(tmp_path):
    manifest = Manifest("onnx", {}, [], [], preprocess={"mean": [1, 2.5], "channels": "BGR"})
    lines = [line.strip() for line in generated(tmp_path, manifest, name="Preprocess").splitlines()]
    assert [line for line in lines[1:] if line not in "{}"] == [
        "public static class Preprocess",
        "public static class Preprocess_",
        "public static readonly float[] Mean = { 1.0f, 2.5f };",
        'public const string Channels = "BGR";',
    ]
