"""`env.ModelConfig`, through real builds."""

import hashlib
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import onnxruntime
import pytest
import yaml

import modelbuild
from modelbuild.formats.mace import format as netdef
from tests.support.graphdefs import const, node, placeholder, written
from tests.support.project import CHECKOUT, Project

SHAPES = CHECKOUT / "models/shapes"
DIGEST = hashlib.sha256((SHAPES / "shapes.onnx").read_bytes()).hexdigest()
IMAGE = np.random.default_rng(0).random((1, 1, 24, 24), np.float32)
ENDS = {"input_tensors": "image", "input_shapes": "1,24,24,1", "output_tensors": "scores", "output_shapes": "1,4"}
MODEL = {"platform": "onnx", "model_file_path": "shapes.onnx", "runtime": "cpu", "subgraphs": [ENDS]}


def right_scores():
    return onnxruntime.InferenceSession(SHAPES / "shapes.onnx").run(None, {"image": IMAGE})[0]


def configure(project, top=None, **changes):
    project.write("conf/m.yml", yaml.safe_dump({"models": {"shapes": MODEL | changes}, **(top or {})}))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, "env.ModelConfig('out', 'conf/m.yml')")
    project.add(SHAPES / "shapes.onnx", "conf/shapes.onnx")
    return project


def assert_right(project):
    scores = modelbuild.run(project / "out/shapes/model/shapes.pb", {"image": IMAGE})["scores"]
    np.testing.assert_allclose(scores, right_scores(), atol=1e-5)


def test_checksums_shapes_and_validation_data_gate_the_files(project):
    project.write("conf/x.bin", IMAGE.tobytes())
    np.save(project / "conf/y.npy", right_scores())
    ends = ENDS | {"validation_inputs_data": "x.bin", "validation_outputs_data": "y.npy"}
    configure(project, model_sha256_checksum=DIGEST, subgraphs=[ends])
    project.build()
    assert_right(project)

    np.save(project / "conf/y.npy", right_scores()[:, ::-1])
    assert "y.npy: the cosine" in project.fails().log
    assert not project.files("out")

    configure(project, model_sha256_checksum="a" * 64, subgraphs=[ends | {"output_shapes": "1,5"}])
    log = project.fails().log
    assert f"shapes.onnx has the SHA-256 {DIGEST}" in log
    assert "output_shapes: 'scores' is 1,4, not 1,5" in log


def test_a_model_by_url_is_downloaded_once_and_verified(project):
    asked = []

    class Counting(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Counting, directory=SHAPES)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/shapes.onnx"
        configure(project, model_file_path=url, model_sha256_checksum=DIGEST)
        for flags in ([], ["-c"], []):
            project.build(*flags, no_proxy="127.0.0.1")
        assert asked == ["/shapes.onnx"]
        assert_right(project)

        configure(project, model_file_path=url, model_sha256_checksum="0" * 64)
        assert f"shapes.onnx from 127.0.0.1 has the SHA-256 {DIGEST}" in project.fails(no_proxy="127.0.0.1").log
        server.shutdown()


@pytest.fixture
def site(tmp_path):
    """The URL of a folder that serves each of its files under any path."""

    class Anywhere(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(tmp_path / "site" / path.partition("?")[0].rpartition("/")[2])

        def log_message(self, *_):
            pass

    shutil.copytree(SHAPES, tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), Anywhere) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_token_in_a_url_is_neither_shown_nor_kept(project, site):
    variables = {"TOKEN": "s3cret", "no_proxy": "127.0.0.1", "MODELBUILD_TRACEBACK": 1}
    for name, checksum, status in [
        ("moved", DIGEST, 2),
        ("shapes", "0" * 64, 2),
        ("shapes", None, 2),
        ("shapes", DIGEST, 0),
    ]:
        url = f"http://ci:${{TOKEN}}@{site}/${{TOKEN}}/{name}.onnx?token=${{TOKEN}}"
        configure(project, model_file_path=url, model_sha256_checksum=checksum)
        build = project.scons("--debug=explain", **variables)
        assert (build.status, "s3cret" in build.log) == (status, False), build.log
    assert not [name for name in project.files() if b"s3cret" in (project / name).read_bytes() or "s3cret" in name]
    assert "Download" not in project.build(**variables | {"TOKEN": "rotated"}).log


def test_a_file_by_url_with_no_checksum_is_fetched_by_every_build(project, site, tmp_path):
    configure(project, subgraphs=[ENDS | {"validation_inputs_data": f"http://{site}/x.npy"}])
    project.write("SConstruct", (project / "SConstruct").read_text() + "CacheDir('cache')")
    steps = []
    for seed in (0, 0, 1):
        np.save(tmp_path / "site/x.npy", np.random.default_rng(seed).random((1, 24, 24, 1), "f"))
        steps.append(project.build(no_proxy="127.0.0.1").steps)
    assert steps[1] == []
    assert "Reference" in steps[2]


def test_subgraphs_chain_by_their_aliases(project):
    features = "1,6,6,16"
    head = {"input_tensors": "conv2.pool", "input_shapes": features, "input_aliases": "features", "order": 2}
    trunk = {"output_tensors": "conv2.pool", "output_shapes": features, "output_aliases": "features", "order": 1}
    configure(
        project, subgraphs={"head": ENDS | head, "trunk": ENDS | trunk | {"runtime": "gpu", "data_type": "fp32_fp32"}}
    )
    done = project.modelbuild("convert", "--config", "conf/m.yml", "-o", "out")
    assert (done.status, re.findall(r"^Built (\S+):", done.log, re.M)) == (0, ["out/shapes/model/shapes.pb"])
    assert_right(project)
    container = netdef.read(*project.contents("out/shapes/model/shapes.pb"))
    assert [(net.name, netdef.arguments(net)["runtime_type"]) for net in container.nets] == [("trunk", 2), ("head", 0)]
    assert (container.inputs, container.outputs) == (["image"], ["scores"])


def test_bf16_is_stored_in_16_bits_and_the_build_says_how(project):
    configure(project, data_type="bf16_fp32")
    assert "stored as fp16" in project.build().log
    (net,) = netdef.read(*project.contents("out/shapes/model/shapes.pb")).nets
    assert {netdef.DTYPES[tensor.data_type] for tensor in net.tensors if len(tensor.dims) == 4} == {np.dtype("f2")}


KERNEL = np.random.default_rng(0).uniform(0, 1 / 16, (1, 1, 16, 4))


def fake_quant(name, source, low, high):
    ends = [const(f"{name}/min", low), const(f"{name}/max", high), node(f"{name}/read", "Identity", f"{name}/min")]
    return [*ends, node(name, "FakeQuantWithMinMaxVars", source, f"{name}/read", f"{name}/max")]


@pytest.mark.parametrize(
    ("runtime", "high", "ranges", "keys"),
    [
        ("cpu", 255, "x:0@@0,255\nlogits:0@@0,255\n", {}),
        ("cpu", 1, "logits:0@@0,1\n", {}),
        ("cpu", 1, "x:0@@0,255\nlogits:0@@0,1\n", {"input_ranges": "0,1"}),
        ("cpu", 255, None, {}),
        ("dsp", 255, None, {}),
    ],
    ids=["range-file", "default", "input_ranges", "trained", "trained-dsp"],
)
def test_uint8_cut_at_check_tensors_takes_each_range_from_where_it_is_given(project, runtime, high, ranges, keys):
    convolution = node("logits", "Conv2D", "x" if ranges else "xq", "w", strides=[1, 1, 1, 1], padding="VALID")
    trained = [] if ranges else [*fake_quant("xq", "x", 0, high), *fake_quant("logits_q", "logits", 0, high)]
    softmax = node("scores", "Softmax", "logits" if ranges else "logits_q")
    written(project / "conf", placeholder("x", [1, 2, 2, 16]), const("w", KERNEL), convolution, *trained, softmax)
    ends = {"input_tensors": "x", "input_shapes": "1,2,2,16", "output_tensors": "scores", "output_shapes": "1,2,2,4"}
    ends |= {"check_tensors": "logits:0", "check_shapes": "1,2,2,4", **keys}
    if ranges:
        project.write("conf/m.ranges", ranges)
        ends["quantize_range_file"] = "m.ranges"
    configure(project, platform="tensorflow", model_file_path="model.pb", runtime=runtime, quantize=1, subgraphs=[ends])
    assert ("[-1, 1] is assumed" in project.build().log) == (high == 1 and not keys)
    x = np.random.default_rng(1).uniform(0, high, (1, 2, 2, 16)).astype(np.float32)
    ((name, logits),) = modelbuild.run(project / "out/shapes/model/shapes.pb", {"x": x}).items()
    assert name == "logits:0"
    np.testing.assert_allclose(logits, x @ KERNEL[0, 0], atol=0.01 * high)


# Stands in for MACE, and prints what the factory hands to it.
MACE_H = """#include <cstdio>
namespace mace {
enum class MaceStatus { MACE_SUCCESS, MACE_INVALID_ARGS };
struct MaceEngineConfig {};
struct MaceEngine {};
inline MaceStatus CreateMaceEngineFromProto(const unsigned char *graph, size_t graph_size, const unsigned char *weights,
    size_t weights_size, const std::vector<std::string> &, const std::vector<std::string> &, const MaceEngineConfig &,
    std::shared_ptr<MaceEngine> *) {
  std::fwrite(graph, 1, graph_size, stdout);
  std::fwrite(weights, 1, weights_size, stdout);
  return MaceStatus::MACE_SUCCESS;
}
}
"""
APP = """#include "mace/public/shapes.h"
static const std::string name = mace::shapes::ModelName();
#include "mace/public/mace_engine_factory.h"
int main() {
  std::shared_ptr<mace::MaceEngine> engine;
  auto create = [&](const char *name) {
    return mace::CreateMaceEngineFromCode(name, "out/shapes/model/shapes.data", {"image"}, {"scores"}, {}, &engine);
  };
  return create("other") != mace::MaceStatus::MACE_INVALID_ARGS ||
         create(name.c_str()) != mace::MaceStatus::MACE_SUCCESS;
}
"""


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_code_format_links_into_an_app(project):
    body = "env.Program('app', ['app.cc', env.ModelConfig('out', 'conf/m.yml')], CPPPATH=['.', 'out/include'])"
    project = Project(project.root, body, compilers=True)
    project.write("mace/public/mace.h", MACE_H)
    project.write("app.cc", APP)
    for weights in ("code", "file"):
        configure(project, {"model_graph_format": "code", "model_data_format": weights})
        project.build("app")
        printed = subprocess.run([project / "app"], cwd=project.root, capture_output=True, check=True).stdout
        assert printed == b"".join(project.contents("out/shapes/model/shapes.pb", "out/shapes/model/shapes.data"))
