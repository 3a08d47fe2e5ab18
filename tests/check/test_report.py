from html.parser import HTMLParser

import pytest

from modelbuild.check.report.page import plot
from tests.support.checking import cnn, source
from tests.support.project import Project

HOSTILE = "</title></svg><script>alert('x')</script>&amp;{{7*7}}"
BUILD = """
model = env.Model("build/cnn", "cnn.onnx")
env.ModelReport("out/models.html", [
    env.NetDef("out/gpu/m", model, runtime="gpu", precision="fp16", budget={"macs": 59392}),
    env.Barracuda("out/unity/m", model, check=False),
    env.NetDef("out/cpu/m", model),
    env.NetDef("out/odd", "odd.onnx", runtime="gpu"),
])
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.pieces = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("report"), BUILD)
    cnn(project / "cnn.onnx")
    source(project / "odd.onnx", f'(float[2,3,5] x) => (float[2,3,5] "{HOSTILE}") {{ "{HOSTILE}" = Softmax(x) }}')
    project.build("out/models.html")
    return project


def test_it_shows_sizes_fusions_fallbacks_checks_and_a_plot(project):
    page = Page(project / "out/models.html")
    for shown in (
        "gpu/m.pb MACE",
        "29.7 k 50% of its budget",
        "Conv + Relu Conv2D 2",
        f"Falls back from the GPU to the CPU Operator Layers Count Softmax {HOSTILE} 1",
        "Compared with the source model in onnxruntime",
        "unity/m.nn not checked",
        "second (Conv2D)",
        "Dearest layers Layer Operator Estimated arm64 instructions",
    ):
        assert shown in page.text
    assert page.tags.count("svg") == 4


def test_it_stands_alone_and_names_stay_text(project):
    page = Page(project / "out/models.html")
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert HOSTILE in page.pieces
    assert str(project.root) not in page.text


def test_a_change_surveys_only_its_artifact_again(project):
    project.declare(BUILD.replace("check=False", "check=False, precision='fp16'"))
    assert project.build().steps == ["Barracuda", "Report", "Report"]


def test_only_artifacts_can_be_reported(tmp_path):
    assert "is not an artifact" in Project(tmp_path, "env.ModelReport('r.html', 'm.onnx')").fails().log


@pytest.mark.parametrize("errors", [[0], [1e-3], [0, 1e-7, 250], [1e-4, 1e-2]])
def test_every_mark_lies_inside_the_plot(errors):
    points, ticks = plot(errors)
    assert all(0 < x < 100 and 0 <= y <= 100 for x, y in points)
    assert [y for _, y in points] == sorted((y for _, y in points), reverse=True)
    assert (ticks[0][1], ticks[-1][1]) == (0, 100)
