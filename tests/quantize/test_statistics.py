from pathlib import Path

import numpy as np
import pytest

from modelbuild.errors import ModelError
from modelbuild.graph.files import write_graph
from tests.support.graphs import graph_of
from tests.support.quantizing import Bench, nodes, span

RELEASED = Path(__file__).parents[1] / "data/quantize/format1.lock"


def ramp(*dims):
    """Weights that no random number generator's release can change."""
    return ((np.arange(np.prod(dims)) * 37 % 23 - 11) / 16).reshape(dims)


def network(gain=1.0, name="hidden", batch=1):
    def body(g, x):
        hidden = g.name(g.Clip(g.Conv(x, ramp(4, 2, 3, 3), ramp(4), pads=[1] * 4), low=0, high=6), name)
        pooled = g.MaxPool(hidden, kernel_shape=[2, 2], strides=[2, 2])
        return g.Softmax(g.Gemm(g.Reshape(pooled, shape=[batch, 16]), ramp(3, 16) * gain, ramp(3)), axis=1)

    return graph_of(body, x=(batch, 2, 4, 4))


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, network()).calibrate(4)


def test_a_lock_of_the_first_release_still_fits(tmp_path):
    qdq = Bench(tmp_path, network()).quantize(statistics=RELEASED)
    assert span(nodes(qdq, "FakeQuantize")[0].result) == pytest.approx((-2, 3), abs=0.01)


@pytest.mark.parametrize("same", [network(name="renamed"), network(batch=-1)], ids=["renamed", "free batch"])
def test_a_lock_outlives_changes_that_leave_the_numbers_alone(bench, same):
    before = [node.attrs for node in bench.quantize()]
    write_graph(same, bench.fused)
    assert [node.attrs for node in bench.quantize()] == before


def test_other_weights_make_it_stale(bench):
    write_graph(network(gain=1.001), bench.fused)
    with pytest.raises(ModelError, match=r"model\.lock no longer fits the model, from 'Gemm~1' on.*lock-models"):
        bench.quantize()


def test_other_samples_or_settings_make_it_stale(bench, tmp_path):
    np.save(tmp_path / "other.npy", ramp(3, 2, 4, 4))
    bench.quantize(calibration=[bench.samples], method="mse")
    for changes, what in [
        ({"calibration": [tmp_path / "other.npy"]}, "calibration samples"),
        ({"calibration": [bench.samples], "preprocess": {"scale": [2.0]}}, "preprocess"),
        ({"method": 99.9}, "calibration_method"),
    ]:
        with pytest.raises(ModelError, match=f"no longer fits the model's {what}.*lock-models"):
            bench.quantize(**changes)


def test_a_lock_as_git_and_editors_leave_it(bench):
    bench.quantize()
    wanted, text = bench.qdq.read_bytes(), bench.lock.read_text()
    bench.lock.write_bytes(("# reviewed\n" + text).replace("\n", " \r\n").rstrip().encode("utf-8-sig"))
    bench.quantize()
    assert bench.qdq.read_bytes() == wanted


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "is not a modelbuild lock"),
        (lambda text: text[:-20], "its last line is not `end`"),
        (lambda text: text.replace("\ntensor", "\n<<<<<<< HEAD\ntensor", 1), "damaged at line 9: '<<<<<<< HEAD'"),
        (lambda text: text.replace("\n\nend", "\n0 1 0 0\nend"), "'y' has the wrong channels"),
        (lambda text: text.replace("\n\nend", "\n0 nan 0 0\nend"), "damaged at line"),
        (lambda text: text.replace("modelbuild-lock 1", "modelbuild-lock 2"), "needs a newer modelbuild"),
    ],
)
def test_a_damaged_lock(bench, damage, cause):
    bench.lock.write_text(damage(bench.lock.read_text()))
    with pytest.raises(ModelError, match=rf"model\.lock.*{cause}"):
        bench.quantize()


def test_a_missing_lock(bench, tmp_path):
    with pytest.raises(ModelError, match=r"absent\.lock does not exist.*scons lock-models"):
        bench.quantize(statistics=tmp_path / "absent.lock")


def test_a_name_stays_text(tmp_path):
    bench = Bench(tmp_path, network(name='a "b" whole 0\nend\u2028é')).calibrate(2)
    assert bench.sqnr(bench.quantize()) > 15
