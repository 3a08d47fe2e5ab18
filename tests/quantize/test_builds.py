import numpy as np
import pytest
from PIL import Image

from modelbuild.graph.files import write_graph
from tests.support.graphs import graph_of, weights
from tests.support.project import Project

MODEL = 'env.Hexagon("out/m", "m.onnx", lock="m.lock", check=False{})'
SAMPLES = ', calibration="photos", preprocess={"mean": 128, "scale": 1 / 128}'
# NumPy's and OpenBLAS's oldest kernels stand in for another machine.
OTHER_CPU = {"NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX2 FMA3", "OPENBLAS_CORETYPE": "Nehalem", "PYTHONHASHSEED": 7}


def network(g, x):
    y = g.Swish(g.Conv(x, weights(8, 3, 3, 3) / 4, weights(8)))
    y = g.Relu(g.Conv(y, weights(8, 1, 3, 3), weights(8), group=8))
    return g.Softmax(g.Conv(y, weights(4, 8, 1, 1) / 8, weights(4)), axis=1)


def add_photo(project, seed):
    (project / "photos").mkdir(exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).save(
        project / f"photos/{seed}.png"
    )


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "one", MODEL.format(SAMPLES))
    write_graph(graph_of(network, x=(1, 3, 8, 8)), project / "m.onnx")
    add_photo(project, 0)
    return project


def test_the_life_of_a_lock(project, tmp_path):
    assert "m.lock does not exist. Run `scons lock-models`" in project.fails().log
    project.build("lock-models")
    assert project.build().steps == ["Quantize", "Hexagon"]

    other = Project(tmp_path / "other", MODEL.format(""))
    for name in ("m.onnx", "m.lock"):
        other.add(project / name, name)
    other.build(**OTHER_CPU)
    assert other.contents("out/m.pb", "out/m.data") == project.contents("out/m.pb", "out/m.data")

    add_photo(project, 1)
    assert "no longer fits the model's calibration samples" in project.fails().log
