import shutil
import subprocess

import pytest

from modelbuild.runtime.manifest import Manifest, Port, Valid
from modelbuild.stages import android_class
from tests.stages.test_unity_class import AWKWARD_NAMES, port
from tests.support.project import Project

MAIN = """import com.example.Face;
public class Main {
    public static void main(String[] words) throws Exception {
        for (Class<?> input : Face.Inputs.class.getClasses()) {
            byte[] name = ((String) input.getField("NAME").get(null)).getBytes("UTF-8");
            System.out.printf("%d %x%n", input.getField("INDEX").get(null), new java.math.BigInteger(1, name));
        }
        System.out.println(Face.Outputs.Boxes.NAME + Face.Outputs.Boxes.SHAPE[1] + Face.Outputs.Boxes.VALID_COUNT);
        System.out.println(Face.State.Hidden.OUTPUT + Face.Preprocess.MEAN[1] + Face.Preprocess.CHANNELS);
    }
}"""


@pytest.mark.skipif(not shutil.which("javac"), reason="needs javac")
def test_java_reads_back_every_constant(tmp_path):
    names = [*AWKWARD_NAMES, "hidden", "face", "string", "\\u0022", "\r\x7f1"]
    boxes = Port("boxes", (1, 7), "float32", "boxes_out", (1, 7), "float32", (0, 1), Valid(1, "count"))
    preprocess = {"mean": [1, 2.5], "scale": [1e-5], "channels": "BGR"}
    manifest = Manifest("litert", {}, list(map(port, names)), [boxes], {"hidden": "boxes"}, preprocess)
    (tmp_path / "m.json").write_text(manifest.text())
    android_class.run(manifest=tmp_path / "m.json", code=tmp_path / "Face.java", name="Face", package="com.example")
    (tmp_path / "Main.java").write_text(MAIN)
    subprocess.run(
        ["javac", "-Werror", "-encoding", "ascii", "-d", ".", "Face.java", "Main.java"], cwd=tmp_path, check=True
    )
    *inputs, output, others = subprocess.check_output(["java", "-cp", tmp_path, "Main"], text=True).splitlines()
    assert set(inputs) == {f"{index} {int.from_bytes(name.encode()):x}" for index, name in enumerate(names)}
    assert (output, others) == ("boxes_out7count", "boxes_out2.5BGR")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'face-model.java', net", "found 'face-model.java', expected one like FaceModel.java"),
        ("'Face.java', net, package='com.example; import x'", "a Java package"),
    ],
)
def test_what_java_cannot_name_is_refused(tmp_path, arguments, message):
    assert message in Project(tmp_path, f"net = env.Onnx('m', 'a.onnx')\nenv.AndroidClass({arguments})").fails().log
