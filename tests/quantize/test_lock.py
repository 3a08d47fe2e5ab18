from pathlib import Path

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.execution.digest_cache import sha256
from modelbuild.fusion.passes import fuse
from modelbuild.graph.files import read_graph, write_graph
from modelbuild.quantize.statistics import Statistics
from modelbuild.stages import read_lock, write_lock
from tests.support.graphs import graph_of
from tests.support.quantizing import Bench, nodes, span

STORED = Path(__file__).parents[1] / "data/quantize"


def ramp(*dims):
    """Weights that no random number generator's release can change."""
    return ((np.arange(np.prod(dims)) * 37 % 23 - 11) / 16).reshape(dims)


def network(gain=1.0, name="hidden", batch=1):
    def body(g, x):
        hidden = g.name(g.Clip(g.Conv(x, ramp(4, 2, 3, 3), ramp(4), pads=[1] * 4), low=0, high=6), name)
        pooled = g.MaxPool(hidden, kernel_shape=[2, 2], strides=[2, 2])
        return g.Softmax(g.Gemm(g.Reshape(pooled, shape=[batch, 16]), ramp(3, 16) * gain, ramp(3)), axis=1)

    return graph_of(body, x=(batch, 2, 4, 4))


def channels_last(gain=1.0, scaling=lambda g, x: g.Mul(x, 0.7)):
    """As TensorFlow's frontend writes it: fusion folds the product away, and moves every named tensor's channels."""

    def conv(g, x, name, weights):
        y = g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), weights, ramp(len(weights)), pads=[1] * 4)
        return g.name(g.Transpose(y, perm=[0, 2, 3, 1]), name)

    def body(g, x):
        scaled = g.name(scaling(g, conv(g, x, "first", ramp(4, 2, 3, 3))), "scaled")
        return g.Tanh(conv(g, g.name(g.Relu(scaled), "relu"), "second", ramp(4, 4, 3, 3) * gain / 8))

    return graph_of(body, x=(1, 4, 4, 2))


def unfused(graph):
    return graph


class Locked(Bench):
    """A source with its lock, as some release's frontend and fusion would leave them."""

    def __init__(self, folder, graph, fusion=fuse):
        super().__init__(folder, graph)
        self.source, self.unfused, self.file = folder / "model.onnx", folder / "graph.onnx", folder / "kept.lock"
        self.export(graph, fusion).calibrate(8)
        write_lock.run(**self._model(), statistics=self.lock, lock=self.file)

    def export(self, graph, fusion=fuse):
        write_graph(graph, self.source)
        return self.upgrade(graph, fusion)

    def upgrade(self, graph, fusion=fuse):
        write_graph(graph, self.unfused)
        write_graph(fusion(read_graph(self.unfused)), self.fused)
        return self

    def as_format_1(self):
        self.file.write_bytes(self.lock.read_bytes())
        return self

    def build(self, **keywords):
        statistics = self.lock.with_name("locked.statistics")
        self.notes = read_lock.run(**{"lock": self.file, **self._model(), "statistics": statistics, **keywords})
        self.profiles = Statistics.read(statistics).by_name(read_graph(self.fused))
        return self.quantize(statistics=statistics)

    def _model(self):
        listings = [[(self.source.name, sha256(self.source))]]
        return {"sources": [], "listings": listings, "graph": self.unfused, "fused": self.fused, "read_as": {}}


@pytest.fixture
def bench(tmp_path):
    return Locked(tmp_path, network())


def attributes(graph):
    return [node.attrs for node in graph]


@pytest.mark.parametrize("name", ["format1.lock", "format2.lock"])
def test_a_stored_lock_still_fits(bench, name):
    assert span(nodes(bench.build(lock=STORED / name), "FakeQuantize")[0].result) == pytest.approx((-2, 3), abs=0.01)
    assert not bench.notes


@pytest.mark.parametrize("graph", [network, channels_last])
def test_a_lock_gives_the_bytes_that_calibration_gives(tmp_path, graph):
    bench = Locked(tmp_path, graph())
    bench.quantize()
    wanted = bench.qdq.read_bytes()
    bench.build()
    assert bench.qdq.read_bytes() == wanted


@pytest.mark.parametrize("same", [network(name="renamed"), network(batch=-1)], ids=["renamed", "free batch"])
def test_a_lock_outlives_changes_that_leave_the_numbers_alone(bench, same):
    before = attributes(bench.build())
    assert attributes(bench.export(same).build()) == before


def test_a_lock_outlives_a_new_fusion(tmp_path):
    bench = Locked(tmp_path, channels_last(), unfused)
    bench.build()
    before = bench.profiles["relu"]
    qdq = bench.upgrade(channels_last()).build()
    assert not bench.notes
    assert bench.profiles["relu"].span == before.span
    assert bench.sqnr(qdq) > 25


def test_a_lock_outlives_a_dropped_fusion(tmp_path):
    bench = Locked(tmp_path, channels_last())
    bench.build()
    before = bench.profiles["relu"]
    qdq = bench.upgrade(channels_last(), unfused).build()
    assert (before.dims, bench.profiles["relu"].dims) == ((1, 4, 1, 1), (1, 1, 1, 4))
    assert bench.profiles["relu"].high.ravel().tolist() == before.high.ravel().tolist()
    assert "those ranges are estimates" in bench.notes[0]
    assert bench.sqnr(qdq) > 20


def test_a_lock_outlives_a_frontend_that_reads_the_same_file_in_another_way(tmp_path):
    bench = Locked(tmp_path, channels_last())
    assert bench.sqnr(bench.upgrade(channels_last(scaling=lambda g, x: g.Div(x, 1 / 0.7 + 1e-7))).build()) > 25
    assert not bench.notes
    with pytest.raises(ModelError, match="no longer fits the model"):
        bench.build(read_as={"constants": {"gain": 2}})


def test_format_1_outlives_a_change_to_fusion(tmp_path):
    bench = Locked(tmp_path, channels_last()).as_format_1()
    assert bench.sqnr(bench.upgrade(channels_last(), unfused).build()) > 20


def test_samples_bear_format_1_out_where_its_digests_cannot(tmp_path):
    bench = Locked(tmp_path, channels_last()).as_format_1()
    bench.upgrade(channels_last(scaling=lambda g, x: g.Div(x, 1 / 0.7 + 1e-7)))
    with pytest.raises(ModelError, match="no longer fits the model"):
        bench.build()
    assert bench.sqnr(bench.build(calibration=[bench.samples])) > 25


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("with_samples", [False, True])
def test_other_weights_make_it_stale(tmp_path, format, with_samples):
    bench = Locked(tmp_path, channels_last())
    if format == 1:
        bench.as_format_1()
    with pytest.raises(ModelError, match=r"kept\.lock no longer fits the model, from 'second' on.*lock-models"):
        bench.export(channels_last(gain=1.01)).build(calibration=[bench.samples] * with_samples)


def test_other_samples_or_settings_make_it_stale(bench, tmp_path):
    np.save(tmp_path / "other.npy", ramp(3, 2, 4, 4))
    bench.build(calibration=[bench.samples], method="mse")
    for changes, what in [
        ({"calibration": [tmp_path / "other.npy"]}, "calibration samples"),
        ({"calibration": [bench.samples], "preprocess": {"scale": [2.0]}}, "preprocess"),
        ({"preprocess": {"scale": [2.0]}}, "preprocess"),
        ({"method": 99.9}, "calibration_method"),
    ]:
        with pytest.raises(ModelError, match=f"no longer fits the model's .*{what}.*lock-models"):
            bench.build(**changes)


def test_a_lock_as_git_and_editors_leave_it(bench):
    bench.build()
    wanted, text = bench.qdq.read_bytes(), bench.file.read_text()
    bench.file.write_bytes(("# reviewed\n" + text).replace("\n", " \r\n").rstrip().encode("utf-8-sig"))
    bench.build()
    assert bench.qdq.read_bytes() == wanted


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "is not a modelbuild lock"),
        (lambda text: text[:-20], "the last line is not `end`"),
        (lambda text: text.replace("\ntensor", "\n<<<<<<< HEAD\ntensor", 1), "damaged at line 11: '<<<<<<< HEAD'"),
        (lambda text: text.replace("\n\nend", "\n0 1 0 0\nend"), "'y' has the wrong channels"),
        (lambda text: text.replace("\n\nend", "\n0 nan 0 0\nend"), "damaged at line"),
        (lambda text: text.replace('outputs ["', 'outputs [[], "'), "damaged at line 9"),
        (lambda text: text.replace("modelbuild-lock 2", "modelbuild-lock 3"), "needs a newer modelbuild"),
    ],
)
def test_a_damaged_lock(bench, damage, cause):
    bench.file.write_text(damage(bench.file.read_text()))
    with pytest.raises(ModelError, match=rf"kept\.lock.*{cause}"):
        bench.build()


def test_a_missing_lock(bench, tmp_path):
    with pytest.raises(ModelError, match=r"absent\.lock does not exist.*scons lock-models"):
        bench.build(lock=tmp_path / "absent.lock")


def test_a_name_stays_text(tmp_path):
    bench = Locked(tmp_path, network(name='a "b" whole 0\nend\u2028é'))
    assert bench.sqnr(bench.build()) > 15
