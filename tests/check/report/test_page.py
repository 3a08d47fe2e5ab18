"""The report, as SCons builds it."""

import re

import onnx
import pytest

from modelbuild.base.amounts import file_size
from tests.support.checking import check_file, cnn, samples, source
from tests.support.graphs import weights
from tests.support.pages import Page
from tests.support.project import Project

HOSTILE = "</title></svg><script>alert('x')</script>&amp;{{7*7}}"
BUILD = """
CacheDir("cache")
model = env.Model("build/cnn", "cnn.onnx", ranges="cnn.ranges")
env.ModelReport("out/models.html", [
    env.NetDef("out/gpu/m", model, runtime="gpu", precision="fp16", budget={"macs": 59392}),
    env.Barracuda("out/unity/m", model, check=False),
    env.NetDef("out/cpu/m", model),
    env.NetDef("out/odd", "odd.onnx", runtime="gpu"),
    env.Onnx("out/half", "cnn.onnx", precision="fp16"),
    env.Onnx("out/cut", "cnn.onnx", outputs=["second"]),
    env.Onnx("out/lossy", "sensitive.onnx", precision="fp16", samples="x.npz", check=False),
    env.Onnx("out/blind", model, precision="uint8"),
])
"""
RANGES = {"image": 4, "first": 8, "second": 8, "third": 30, "pooled": 30, "flat": 30, "scores": 1}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("report"), BUILD)
    model = onnx.load(cnn(project / "cnn.onnx"))
    onnx.save(model, project / "cnn.onnx", save_as_external_data=True, location="cnn.weights", size_threshold=0)
    project.write("cnn.ranges", "".join(f"{name}@@{-most},{most}\n" for name, most in RANGES.items()))
    source(project / "odd.onnx", f'(float[2,3,5] x) => (float[2,3,5] "{HOSTILE}") {{ "{HOSTILE}" = Softmax(x) }}')
    sensitive = "(float[1,64] x) => (float[1,64] y) { m = MatMul(x, w) y = Sin(m) }"
    source(project / "sensitive.onnx", sensitive, w=1000 * weights(64, 64))
    samples(project / "x.npz", x=weights(4, 64))
    project.build("out/models.html")
    return project


@pytest.fixture(scope="module")
def page(project):
    return Page(*project.contents("out/models.html"))


def test_artifacts_stand_beside_their_source_and_its_external_weights(project, page):
    whole = sum(map(len, project.contents("cnn.onnx", "cnn.weights")))
    size = sum(map(len, project.contents("out/cpu/m.pb", "out/cpu/m.data")))
    row, sqnr = page.row("cpu/m.pb"), check_file(project / "out/cpu/m.pb")["outputs"]["scores"]["sqnr"]
    assert page.row("cnn.onnx")["Size"] == file_size(whole)
    assert row["Size"] == f"{file_size(size)} {size / whole:.0%}"
    assert row["Accuracy"] == f"{sqnr:.1f} dB 100% agree"
    assert row["Estimated"].endswith("arm64 instructions")
    assert row["Check"] == "passed 8 random inputs"


def test_artifacts_share_a_model_if_they_read_the_same_files_in_the_same_way(page):
    assert "8 artifacts of 4 models" in page.text
    assert [row[0] for row in page.rows if row[0].startswith("Source ") and len(row) > 5] == [
        f"Source {name}.onnx" for name in ("cnn", "cnn", "odd", "sensitive")
    ]
    assert re.match("[A-E] Onnx fp16", page.row("half.onnx")["Artifact"])
    assert page.row("cut.onnx")["Artifact"].startswith("A ")


def test_fp16_weights_count_as_float32_where_the_runtime_widens_them(page):
    weight_count, tensor_count = 144 + 288 + 32 + 4 + 8 + 4, 2 * 8 * 8 * 8
    assert page.row("cnn.onnx")["Peak"] == file_size(4 * (weight_count + tensor_count))
    assert page.row("half.onnx")["Peak"] == page.row("cnn.onnx")["Peak"]
    assert page.row("gpu/m.pb")["Peak"] == file_size(2 * (weight_count + (4 + 8) * 8 * 8))


def test_an_unchecked_artifact_is_compared_and_fails_nothing(page):
    assert page.row("unity/m.nn")["Check"].startswith("unchecked")
    assert float(page.row("unity/m.nn")["Accuracy"].split()[0]) > 100
    assert page.row("lossy.onnx")["Check"] == "failed 4 samples"
    assert "Failed: output 'y': the error is" in page.text


def test_quantizing_on_random_inputs_shows_no_accuracy(page):
    row = page.row("blind.onnx")
    assert (row["Accuracy"], row["Check"].split()[0]) == ("not measured needs samples", "weak")
    assert ("Onnx fp16: " in page.text, "Onnx uint8: " in page.text) == (True, False)  # the titles of their marks


def test_details_show_budgets_fusions_fallbacks_and_layers(page):
    for shown in (
        "macs 29,696 59,392 50%",
        "Conv + Relu Conv2D 2",
        f"Falls back from the GPU to the CPU Operator Layers Count Softmax {HOSTILE} 1",
        "Compared with the source model in onnxruntime",
        "second Conv2D",
        "Dearest layers Layer Operator Estimated arm64 instructions",
    ):
        assert shown in page.text


def test_it_stands_alone_and_names_stay_text(project, page):
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert set(page.links) <= {f"#{name}" for name in page.ids}
    assert len(set(page.ids)) == len(page.ids)
    assert HOSTILE in page.pieces
    assert str(project.root) not in page.text


def test_times_go_into_a_page_of_their_own_and_nowhere_else(project, page):
    def everything():
        return {name: project.contents(name) for folder in ("out", "build", "cache") for name in under(folder)}

    def under(folder):
        return [f"{folder}/{name}" for name in project.files(folder)]

    before = everything()
    assert "Time out/models.timed.html" in project.build("time-models").log
    after = everything()
    timed = Page(*after.pop("out/models.timed.html"))
    assert after == before
    assert "Time" not in page.row("half.onnx")
    assert "not a phone" in timed.text
    for file in ("cnn.onnx", "half.onnx", "blind.onnx"):
        assert re.fullmatch(r"[\d.]+ [µm]?s (busy )?onnxruntime \S+", timed.row(file)["Time"])
    for file in ("cpu/m.pb", "gpu/m.pb", "unity/m.nn"):
        assert timed.row(file)["Time"] == "not timed only simulated here"
    assert "not timed has other inputs or outputs" in timed.text  # the source of cut.onnx
    assert "by itself" in project.fails("time-models", "out").log


def test_a_change_surveys_only_its_artifact_again_and_removes_old_times(project):
    project.write("out/models.timed.html", "Written by modelbuild")
    project.declare(BUILD.replace("model, check=False", "model, check=False, precision='fp16'"))
    assert project.build().steps == ["Barracuda", "Report", "Report"]
    assert not (project / "out/models.timed.html").exists()


def test_only_artifacts_can_be_reported(tmp_path):
    assert "is not an artifact" in Project(tmp_path, "env.ModelReport('r.html', 'm.onnx')").fails().log
