import itertools
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from modelbuild.runtime.manifest import Manifest, Port
from modelbuild.shipping import embedded_bytes, embedded_header
from modelbuild.shipping.source_text import c_identifier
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
CONTENTS = (bytes(range(256)) * 20 + b"??/\x012", b"\0weights")
each_form = pytest.mark.parametrize("incbin", [None, True, False], ids=["strings", "incbin", "arrays"])


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


def printed(*command, **settings):
    done = subprocess.run(command, capture_output=True, **settings)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


@needs("gcc", "g++")
def test_new_weights_reach_the_program_and_recompile_nothing_that_includes_the_header(tmp_path):
    body = """
model = env.EmbedModel("gen/my-model", env.NetDef('o "é?/m', "m.onnx", check=False), incbin=True)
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


@needs("gcc", "nm")
def test_libraries_built_with_hidden_visibility_export_none_of_the_model(tmp_path):
    body = """
model = env.NetDef("m", "m.onnx", check=False)
for name, flags in {"shown": "-fvisibility=hidden -fvisibility=default", "hidden": "-fvisibility=hidden"}.items():
    library = env.Clone(CCFLAGS=flags)
    library.SharedLibrary(name, library.EmbedModel(name + "_code/net", model, incbin=True))
"""
    project = Project(tmp_path, body, compilers=True)
    project.add(SHAPES, "m.onnx")
    project.build()
    assert exported(project / "libshown.so") == {"net_graph", "net_graph_size", "net_weights", "net_weights_size"}
    assert not exported(project / "libhidden.so")


def exported(library):
    return {line.split()[-1] for line in printed("nm", "-D", "--defined-only", library).decode().splitlines()}


def generate(folder, *, incbin, contents=CONTENTS, manifest=None, hidden=False):
    (folder / "gen").mkdir(parents=True, exist_ok=True)
    files = [folder / f"data.c.{part}" for part in ("graph", "weights")][: len(contents)]
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    header = embedded_header.header("my_model", manifest or Manifest("netdef", {}, [], []))
    (folder / "gen/my-model.h").write_text(header)
    embedded_bytes.write_source(folder / "data.c", "my_model", files, incbin=incbin, hidden=hidden)
    (folder / "main.c").write_text(DUMP)
    return b"".join(contents)


@each_form
@pytest.mark.parametrize(
    ("compiler", "emulator"),
    [
        pytest.param(["gcc", "-std=c99"], [], marks=needs("gcc")),
        pytest.param(["g++", "-std=c++11"], [], marks=needs("g++")),
        pytest.param(["clang"], [], marks=needs("clang")),
        pytest.param(["clang", "-x", "c++"], [], marks=needs("clang")),
        pytest.param(
            ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"], marks=needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
        ),
    ],
)
def test_each_compiler_links_the_exact_bytes_aligned(tmp_path, compiler, emulator, incbin):
    wanted = generate(tmp_path, incbin=incbin)
    printed(*compiler, *STRICT, tmp_path / "main.c", tmp_path / "data.c", "-o", tmp_path / "app")
    assert printed(*emulator, tmp_path / "app") == wanted


@needs("gcc")
@each_form
@pytest.mark.parametrize("contents", [(b"one file",), (b"graph", b"")])
def test_an_artifact_without_weights(tmp_path, incbin, contents):
    wanted = generate(tmp_path, incbin=incbin, contents=contents)
    printed("gcc", *STRICT, "main.c", "data.c", "-o", "app", cwd=tmp_path)
    assert printed(tmp_path / "app") == wanted


@needs("gcc")
@pytest.mark.parametrize("surplus", [0, 1])
def test_only_a_large_artifact_is_left_to_the_assembler(tmp_path, monkeypatch, surplus):
    monkeypatch.setattr(embedded_bytes, "MAX_STRING_BYTES", 2**20 + 9)
    wanted = generate(tmp_path, incbin=None, contents=(b"g" * surplus, np.random.default_rng(0).bytes(2**20 + 9)))
    assert (".incbin" in (tmp_path / "data.c").read_text()) == bool(surplus)
    printed("gcc", "main.c", "data.c", "-o", "app", cwd=tmp_path)
    assert printed(tmp_path / "app") == wanted


@pytest.mark.parametrize("compiler", [pytest.param(name, marks=needs(name)) for name in ("gcc", "clang")])
@pytest.mark.parametrize("name", [b"back\\new, a; 'b' #c", b'"quoted" \\path', "é数".encode(), b"caf\xe9"])
def test_the_assembler_finds_the_files_in_any_folder_and_the_text_names_none(tmp_path, compiler, name):
    folder = tmp_path / os.fsdecode(name)
    wanted = generate(folder, incbin=True)
    generate(tmp_path / "other", incbin=True)
    assert (folder / "data.c").read_bytes() == (tmp_path / "other/data.c").read_bytes()
    printed(compiler, *STRICT, "other/main.c", folder / "data.c", "-o", "app", cwd=tmp_path)
    assert printed(tmp_path / "app") == wanted


@pytest.mark.parametrize("incbin", [None, True])
@pytest.mark.parametrize(
    ("compiler", "linker"),
    [
        pytest.param("ccache gcc", "gcc", marks=needs("ccache", "gcc")),
        pytest.param("ccache clang", "clang", marks=needs("ccache", "clang")),
        pytest.param("gcc -O2 -flto -frandom-seed=1", "gcc -flto", marks=needs("gcc")),
        pytest.param("clang -O2 -flto", "clang -flto -fuse-ld=lld", marks=needs("clang", "ld.lld")),
        pytest.param(
            "clang -O2 -flto=thin",
            "clang -flto=thin -fuse-ld=lld -Wl,--thinlto-cache-dir=thin",
            marks=needs("clang", "ld.lld"),
        ),
    ],
)
def test_new_weights_of_the_same_size_pass_through_caches_and_lto(tmp_path, compiler, linker, incbin):
    objects, settings = set(), {"cwd": tmp_path, "env": os.environ | {"CCACHE_DIR": str(tmp_path / "ccache")}}
    for weights in (b"old", b"new"):
        wanted = generate(tmp_path, incbin=incbin, contents=(b"graph", weights))
        printed(*compiler.split(), "-c", "data.c", **settings)
        objects.add((tmp_path / "data.o").read_bytes())  # a build tool links again only if this changes
        printed(*linker.split(), "main.c", "data.o", "-o", "app", **settings)
        assert printed(tmp_path / "app") == wanted
    assert len(objects) == 2


@needs("gcc", "nm")
@pytest.mark.parametrize(("incbin", "flags"), [(None, []), (False, []), (True, ["-DMODELBUILD_HIDDEN"])])
def test_visibility_follows_flags_that_the_builder_never_saw(tmp_path, incbin, flags):
    generate(tmp_path, incbin=incbin)
    printed("gcc", "-shared", "-fPIC", "data.c", "-o", "shown.so", cwd=tmp_path)
    printed("gcc", "-shared", "-fPIC", "-fvisibility=hidden", *flags, "data.c", "-o", "hidden.so", cwd=tmp_path)
    assert (len(exported(tmp_path / "shown.so")), exported(tmp_path / "hidden.so")) == (4, set())


@needs("clang")
@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("triple", ["arm64-apple-ios", "x86_64-w64-mingw32", "armv7a-linux-androideabi"])
def test_other_object_formats_assemble(tmp_path, triple, hidden):
    generate(tmp_path, incbin=True, hidden=hidden)
    printed("clang", f"--target={triple}", "-ffreestanding", *STRICT, "-c", "data.c", cwd=tmp_path)
    assert b"\0weights" in (tmp_path / "data.o").read_bytes()


WASM_DUMP = """const module = new WebAssembly.Module(require("fs").readFileSync("app.wasm"));
const found = new WebAssembly.Instance(module).exports, memory = Buffer.from(found.memory.buffer);
for (const name of ["my_model_graph", "my_model_weights"]) {
  const start = found[name].value, size = memory.readUInt32LE(found[name + "_size"].value);
  if (start % 64 == 0) process.stdout.write(memory.subarray(start, start + size));
}"""


@needs("clang", "wasm-ld", "node")
@each_form
def test_webassembly_holds_the_exact_bytes_aligned(tmp_path, incbin):
    wanted = generate(tmp_path, incbin=incbin, hidden=True)
    printed("clang", "--target=wasm32", *STRICT, "-c", "data.c", cwd=tmp_path)
    printed("wasm-ld", "--no-entry", "--export-all", "data.o", "-o", "app.wasm", cwd=tmp_path)
    assert printed("node", "-e", WASM_DUMP, cwd=tmp_path) == wanted


@needs("gcc", "nm")
@each_form
def test_the_bytes_are_read_only(tmp_path, incbin):
    generate(tmp_path, incbin=incbin)
    printed("gcc", "-c", tmp_path / "data.c", "-o", tmp_path / "data.o")
    assert {line.split()[1] for line in printed("nm", tmp_path / "data.o").splitlines()} == {b"R"}


def test_ascii_names_are_kept_readable_and_other_names_never_share_an_identifier():
    assert list(map(c_identifier, ["face-v1.2", "3d", "_x", "café"])) == [
        "face_v1_2",
        "model_3d",
        "model__x",
        "cafu00e9",
    ]
    pieces = ["é", "è", "u00e9", "u", "00e9", "-", "_", "1", "model_", "\U0001f600", "\u1f60", "0", "\udce9"]
    names = {name for name in map("".join, itertools.product(pieces, repeat=4)) if not name.isascii()}
    identifiers = set(map(c_identifier, names))
    assert len(identifiers) == len(names)
    assert all(re.fullmatch(r"[A-Za-z]\w*", identifier, re.ASCII) for identifier in identifiers)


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


@needs("gcc")
def test_each_tensor_has_an_index_of_its_own_by_its_name_in_the_source(tmp_path):
    ports = [
        Port(name, (1,), "float32", f"{name}!", (1,), "float32", (0,)) for name in ("a/b", "count", "a:b", "7", "é")
    ]
    generate(tmp_path, incbin=True, manifest=Manifest("netdef", {}, [], ports))
    indices = ", ".join(f"my_model_output_{name}" for name in ("a_b", "count_", "a_b_", "7", "u00e9", "count"))
    main = f'#include <stdio.h>\n#include "gen/my-model.h"\nint main(void) {{ printf("{"%d" * 6}", {indices}); }}\n'
    (tmp_path / "main.c").write_text(main)
    printed("gcc", "-std=c99", *STRICT, tmp_path / "main.c", "-o", tmp_path / "app")
    assert printed(tmp_path / "app") == b"012345"
