import shutil
import subprocess

import numpy as np
import onnx
import pytest

from modelbuild.shipping import embedding
from modelbuild.targets.manifest import Manifest, Port
from tests.support.project import CHECKOUT, Project

SHAPES = CHECKOUT / "models/shapes/shapes.onnx"
DUMP = """#include <stdio.h>
#include "gen/my-model.h"
int main(void) {
  if ((uintptr_t)my_model_graph % 64 || (uintptr_t)my_model_weights % 64) return 1;
  fwrite(my_model_graph, 1, my_model_graph_size, stdout);
  fwrite(my_model_weights, 1, my_model_weights_size, stdout);
  return 0;
}
"""
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def printed(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


@needs("gcc", "g++")
def test_new_weights_reach_the_program_and_recompile_nothing_that_includes_the_header(tmp_path):
    body = """
model = env.EmbedModel("gen/my-model", env.NetDef('o "é?/m', "m.onnx", check=False))
env.Program("in_c", ["main.c", model])
env.Program("in_cxx", ["other.cc", env.SharedLibrary("model", model)], RPATH=[Dir(".").abspath])
"""
    project = Project(tmp_path, body, compilers=True)
    project.add(SHAPES, "m.onnx")
    project.write("main.c", DUMP)
    project.write("other.cc", DUMP)
    project.build("-j2")
    before = printed(project / "in_c")

    model = onnx.load(SHAPES)
    weight = model.graph.initializer[0]
    weight.raw_data = (np.frombuffer(weight.raw_data, np.float32) * 2).tobytes()
    onnx.save(model, project / "m.onnx")
    log = project.build().log
    assert "main.c" not in log
    assert "other.cc" not in log
    after = b"".join(project.contents('o "é?/m.pb', 'o "é?/m.data'))
    assert printed(project / "in_c") == printed(project / "in_cxx") == after != before


def generate(folder, *, incbin, contents=(bytes(range(256)) * 3, b"\0weights"), manifest=None):
    files = [folder / f"part{index}" for index in range(len(contents))]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    (folder / "gen").mkdir()
    (folder / "gen/my-model.h").write_text(embedding.header("my_model", manifest or Manifest("netdef", {}, [], [])))
    paths = [str(file) for file in files]
    code = (
        embedding.source_with_incbin("my_model", files, paths)
        if incbin
        else embedding.source_with_arrays("my_model", files)
    )
    (folder / "data.c").write_text("".join(code))
    (folder / "main.c").write_text(DUMP)
    return b"".join(contents)


@pytest.mark.parametrize("contents", [(bytes(range(256)) * 3, b"\0weights"), (b"one file",), (b"graph", b"")])
@pytest.mark.parametrize("incbin", [True, False])
@pytest.mark.parametrize(
    ("compiler", "emulator"),
    [
        pytest.param(["gcc", "-std=c99"], [], marks=needs("gcc")),
        pytest.param(["clang"], [], marks=needs("clang")),
        pytest.param(
            ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"], marks=needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
        ),
    ],
)
def test_each_compiler_links_the_exact_bytes_aligned(tmp_path, compiler, emulator, incbin, contents):
    wanted = generate(tmp_path, incbin=incbin, contents=contents)
    printed(*compiler, *STRICT, tmp_path / "main.c", tmp_path / "data.c", "-o", tmp_path / "app")
    assert printed(*emulator, tmp_path / "app") == wanted


@needs("clang")
@pytest.mark.parametrize("triple", ["arm64-apple-ios", "x86_64-w64-mingw32", "armv7a-linux-androideabi"])
def test_other_object_formats_assemble(tmp_path, triple):
    generate(tmp_path, incbin=True)
    printed(
        "clang", f"--target={triple}", "-ffreestanding", *STRICT, "-c", tmp_path / "data.c", "-o", tmp_path / "data.o"
    )
    assert b"\0weights" in (tmp_path / "data.o").read_bytes()


@needs("gcc", "nm")
@pytest.mark.parametrize("incbin", [True, False])
def test_the_bytes_are_read_only(tmp_path, incbin):
    generate(tmp_path, incbin=incbin)
    printed("gcc", "-c", tmp_path / "data.c", "-o", tmp_path / "data.o")
    assert {line.split()[1] for line in printed("nm", tmp_path / "data.o").splitlines()} == {b"R"}


@needs("gcc")
def test_the_header_describes_the_model_and_names_stay_text(tmp_path):
    name = 'a"b\\n*/\n??/é$x'
    port = Port(name, (1, 3, 4, 5), "float32", name, (1, 4, 5, 3), "float32", (0, 2, 3, 1))
    preprocess = {"mean": [1, 2.5, 3], "scale": [1e-5], "channels": "BGR"}
    generate(tmp_path, incbin=True, manifest=Manifest("netdef", {}, [port], [port], {name: name}, preprocess))
    (tmp_path / "main.c").write_text(r"""#include <stdio.h>
#include "gen/my-model.h"
int main(void) {
  const modelbuild_tensor *in = &my_model_inputs[my_model_input_count - 1];
  printf("%s|%s|%d %d %d|", in->name, my_model_states[0].output, in->rank, (int)in->shape[3], (int)in->elements);
  printf("%g %g %s", my_model_preprocess_mean[1], my_model_preprocess_scale[0], my_model_preprocess_channels);
  return 0;
}
""")
    printed("gcc", "-std=c99", *STRICT, tmp_path / "main.c", "-o", tmp_path / "app")
    assert printed(tmp_path / "app").decode() == f"{name}|{name}|4 3 60|2.5 1e-05 BGR"
