"""The C++ of docs/loading.md on the real runtimes, and the constants that it relies on."""

import os
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import modelbuild
from modelbuild.runtime.manifest import Manifest, manifest_path
from modelbuild.stages import embed_data, embed_header
from tests.support.checking import convert, samples, source
from tests.support.graphs import weights
from tests.support.project import Project
from tests.support.snippets import face_model, snippets

MAIN = """
#include <fstream>
int main() {
  %s;
  std::ifstream images("images.bin", std::ios::binary);
  std::ofstream results("scores.bin", std::ios::binary);
  std::vector<float> pixels(face_model_inputs[0].elements);
  while (images.read(reinterpret_cast<char *>(pixels.data()), 4 * pixels.size())) {
    const std::vector<float> scores = face.Run(pixels.data());
    results.write(reinterpret_cast<const char *>(scores.data()), 4 * scores.size());
  }
}
"""
IMAGES = weights(3, 3, 8, 6)


def folder_of(package):
    spec = find_spec(package) or pytest.skip(f"needs {package}")
    return Path(spec.origin).parent


def require_header(name):
    probe = ["g++", "-E", "-M", "-x", "c++", "-include", name, os.devnull]
    if not shutil.which("g++") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip(f"needs g++, and {name} on its include path")


def assert_runs_as_in_python(artifact, headings, setup, library, plug_ins=()):
    folder, manifest = artifact.parent, manifest_path(artifact)
    embed_header.run(manifest=manifest, header=folder / "face_model.h")
    embed_data.run(files=[artifact], code=folder / "data.c", name="face_model", incbin=None, hidden=False)
    code = [snippet for heading in headings for snippet in snippets("loading.md", "cpp", heading)]
    (folder / "app.cc").write_text("".join(code) + MAIN % setup)
    (port,) = Manifest.read(manifest).inputs
    (folder / "images.bin").write_bytes(IMAGES.transpose(port.perm).tobytes())
    # A wheel's library lacks the short name that a program loads it by. Plug-ins must lie beside that name.
    (folder / re.sub(r"(\.so\.\d+).*", r"\1", library.name)).symlink_to(library)
    for file in plug_ins:
        (folder / file.name).symlink_to(file)
    compiling = ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "app.cc", "data.c", library, "-o", "app"]
    subprocess.run(compiling, cwd=folder, check=True)
    subprocess.run([folder / "app"], cwd=folder, env=os.environ | {"LD_LIBRARY_PATH": str(folder)}, check=True)
    wanted = np.concatenate([modelbuild.run(artifact, {"image": image[None]})["scores"] for image in IMAGES])
    np.testing.assert_allclose(np.fromfile(folder / "scores.bin", np.float32), wanted.ravel(), atol=1e-5)


def onnxruntime_library():
    require_header("onnxruntime_cxx_api.h")
    return next(folder_of("onnxruntime").glob("capi/libonnxruntime.so.*"))


def test_onnx(tmp_path):
    library = onnxruntime_library()
    artifact = convert(face_model(tmp_path / "face.onnx", batch="N"), "--no-check")
    assert_runs_as_in_python(artifact, ["Onnx in C++"], "Ort::Env env; Face face(env)", library)


def test_qnn(tmp_path):
    library, plug_ins = onnxruntime_library(), folder_of("onnxruntime_qnn")
    flags = "--no-check", "--calibration", samples(tmp_path / "images.npz", image=IMAGES)
    artifact = convert(face_model(tmp_path / "face.onnx"), *flags, to="qnn")
    files = [*plug_ins.glob("*.so"), *plug_ins.with_suffix(".libs").glob("*")]
    setup = "Ort::Env env; Face face(env, HtpOptions(env))"
    assert_runs_as_in_python(artifact, ["Onnx in C++", "Qnn"], setup, library, files)


def test_litert(tmp_path):
    library = folder_of("ai_edge_litert") / "libLiteRt.so"
    require_header("litert/c/litert_compiled_model.h")
    artifact = convert(face_model(tmp_path / "face.onnx", batch="N"), "--no-check", to="litert")
    assert_runs_as_in_python(artifact, ["LiteRT in C++"], "Face face", library)


def test_generated_indices_are_those_of_litert(tmp_path):
    """Python's interpreter sorts signatures and tensors by name, while the API that apps use does not."""
    litert = pytest.importorskip("ai_edge_litert.compiled_model")
    text = "(float[2] z, float[2] a, float[2] m) => (float[2] y, float[2] b) { b = Sub(a, z) y = Mul(b, m) }"
    source(tmp_path / "m.onnx", text)
    body = """
both = env.LiteRT("both", {"short": "m.onnx", "long": "m.onnx"}, check=False)
env.EmbedModel("net", both)
env.AndroidClass("Net.java", both)
"""
    project = Project(tmp_path, body)
    project.build()
    header, java = (" ".join(content.decode().split()) for content in project.contents("net.h", "Net.java"))
    model = litert.CompiledModel.from_file(str(project / "both.tflite"))
    wanted = {}
    for index, signature in enumerate(map(model.get_signature_by_index, range(2))):
        key = signature["key"]
        wanted[f"{key}_signature_index"] = index
        assert f'class {key.title()} {{ public static final String SIGNATURE = "{key}";' in java
        for noun in ("input", "output"):
            for position, name in enumerate(signature[f"{noun}s"]):
                wanted[f"{key}_{noun}_{name}"] = position
                assert java.count(f"class {name.upper()} {{ public static final int INDEX = {position};") == 2
    found = {name: int(value) for name, value in re.findall(r"enum \{ net_(\w+)(?<!_count) = (\d+)", header)}
    assert found == wanted
