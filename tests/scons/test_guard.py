"""No builder or command replaces or removes a file that it reads, or that modelbuild did not write."""

import numpy as np
import pytest

from modelbuild.graph.files import write_graph
from tests.support.graphs import graph_of, weights
from tests.support.project import Project
from tests.support.toy import naming_weights

NOT_OURS = "already exists, and is not a file that modelbuild wrote there"
EVERY_BUILDER = """
m = env.Model('out/m', 'm.onnx', calibration='x.npy')
cpu, unity = env.NetDef('out/cpu', m), env.Barracuda('out/unity', m)
env.Onnx('out/plain', m, precision='uint8')
env.EmbedModel('out/linked', cpu, incbin=False)
env.UnityClass('out/Unity.cs', unity)
env.ModelRelease('out/models.zip', [cpu])
env.ModelReport('out/models.html', [cpu])
"""


@pytest.fixture
def real(tmp_path):
    project = Project(tmp_path, EVERY_BUILDER)
    write_graph(
        graph_of(lambda g, x: g.Relu(g.Conv(x, weights(2, 3, 1, 1), weights(2))), x=(1, 3, 4, 4)), project / "m.onnx"
    )
    np.save(project / "x.npy", np.random.default_rng(0).normal(size=(32, 3, 4, 4)).astype("f"))
    return project


def test_every_output_is_known_again_with_no_record_and_a_users_file_never_is(real):
    real.build()
    outputs = [f"out/{name}" for name in real.files("out")]
    (real / ".sconsign.dblite").unlink()
    real.build()
    for name in outputs:
        real.write(name, "the user's")
    (real / ".sconsign.dblite").unlink()
    assert NOT_OURS in real.fails("-k").log
    real.build("-c")
    assert real.contents(*outputs) == [b"the user's"] * len(outputs)


def test_an_artifact_that_names_its_producer_needs_no_manifest(real):
    words = ("convert", "m.onnx", "--to", "barracuda", "-o", "out/m", "--no-check")
    assert real.modelbuild(*words).status == 0
    (real / "out/m.nn.json").unlink()
    assert real.modelbuild(*words).status == 0


def test_run_replaces_only_its_own_outputs(real):
    assert real.modelbuild("convert", "m.onnx", "--to", "netdef", "-o", "a", "--no-check").status == 0
    real.write("golden.npz", "the user's")
    kept = ["a.pb", "a.data", "a.pb.json", "m.onnx", "x.npy", "golden.npz"]
    before = real.contents(*kept)
    assert [real.modelbuild("run", "a.pb", "x.npy", "-o", name).status for name in kept] == [2] * len(kept)
    assert real.contents(*kept) == before
    assert [real.modelbuild("run", "a.pb", "x.npy", "-o", "got.npz").status for _ in range(2)] == [0, 0]


def test_cuts_replace_only_earlier_cuts(real):
    assert real.modelbuild("convert", "m.onnx", "--to", "netdef", "-o", "out/a", "--no-check").status == 0
    assert [real.modelbuild("check", "out/a.pb", "--cuts", "cuts").status for _ in range(2)] == [0, 0]
    for name in ("cuts/y.pb", "cuts/a.data", "cuts/outputs.yml"):
        (cut,) = real.contents(name)
        real.write(name, "the user's")
        assert NOT_OURS in real.modelbuild("check", "out/a.pb", "--cuts", "cuts").log
        assert real.contents(name) == [b"the user's"]
        real.write(name, cut)


@pytest.mark.parametrize("stem", ["a", "link/a", "new/../a"])
def test_an_artifact_never_lands_on_its_sources_weights(toy, stem):
    project = toy(f"env.NetDef({stem!r}, 'a.onnx')")
    project.write("a.onnx", naming_weights("a.data"))
    project.write("a.data", "weights")
    project.write("a.pb.json", '"format": 1, "target": of an earlier artifact')
    (project / "link").symlink_to(".")
    for done in (project.fails(), project.modelbuild("convert", "a.onnx", "--to", "netdef", "-o", stem)):
        assert "would be written over its own source" in done.log
    project.build("-c")
    assert project.contents("a.data") == [b"weights"]
    assert project.files("build") == []


@pytest.mark.parametrize("name", ["b.onnx", "samples/1.lock", "out/old.pb.json", "SConstruct"])
def test_a_lock_lands_on_nothing_but_a_lock(toy, name):
    project = toy(f"env.Model('build/a', 'a.onnx', calibration='samples', lock={name!r})", a="weights", b="other")
    project.write("samples/1.lock", "another tool's")
    project.write("out/old.pb.json", '{"format": 1, "target": "netdef"}')
    before = project.contents(name)
    words = ("convert", "a.onnx", "--to", "hexagon", "-o", "out/a", "--calibration", "samples", "--write-lock")
    assert NOT_OURS in project.modelbuild(*words, "--lock", name).log
    assert NOT_OURS in project.fails("lock-models").log
    assert project.contents(name) == before


def test_a_lock_may_lie_beside_its_samples(toy):
    project = toy("env.Hexagon('out/a', 'a.onnx', calibration='samples', lock=ARGUMENTS['lock'])", a="weights")
    project.write("samples/1.npy", "sample")
    project.build("lock-models", "lock=samples/a.lock")
    project.build("lock=samples/a.lock")
    assert "Give it a name that ends in .lock" in project.fails("lock-models", "lock=samples/a.txt").log


def test_a_repositorys_lock_is_only_read(toy):
    body = "env.Hexagon('out/a', 'a.onnx', calibration='a.onnx', lock='a.lock')"
    repository, work = toy(body, "repository", a="weights"), toy(f"Repository('../repository')\n{body}", a="retrained")
    repository.build("lock-models")
    before = repository.contents("a.lock")
    work.build("lock-models")
    assert repository.contents("a.lock") == before != work.contents("a.lock")


def test_locking_through_another_alias_says_how_to_do_it(toy):
    project = toy(
        "env.Model('build/a', 'a.onnx', calibration='a.onnx', lock='a.lock'); Alias('x', 'lock-models')", a="w"
    )
    assert "run `scons lock-models` by itself" in project.fails("x").log
