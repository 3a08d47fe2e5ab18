"""`CacheDir`, shared and verified."""

import pytest

ARTIFACT = ("out/a.pb", "out/a.data", "out/a.pb.json", "out/a.pb.check.json")
BODY = "CacheDir('../cache')\nenv.NetDef('out/a', 'a.onnx')"
MODEL = "weights\nfuse: note worth knowing"


def test_another_checkout_and_another_folder_run_nothing_and_see_the_notes(toy):
    one = toy(BODY, "one", a=MODEL)
    one.build()
    other = toy("env.NetDef('release/a', 'a.onnx')\nenv.CacheDir('../cache')", "other é", a=MODEL)
    build = other.build("-j2", PYTHONHASHSEED=5)
    assert build.steps == []
    assert "note: worth knowing" in build.log
    assert other.contents("release/a.data") == one.contents("out/a.data")


@pytest.mark.parametrize("area", ["ac", "cas"])
@pytest.mark.parametrize("damage", [lambda content: content[:-1], bytes.swapcase], ids=["truncated", "altered"])
def test_damaged_entries_cost_one_warning_and_are_mended(toy, tmp_path, area, damage):
    one, other, third = (toy(BODY, folder, a=MODEL) for folder in ("one", "other", "third"))
    one.build()
    for file in (tmp_path / "cache/modelbuild" / area).glob("*/*"):
        file.write_bytes(damage(file.read_bytes()))
    build = other.build()
    assert len(build.steps) == 5
    assert build.log.count("a damaged entry") == 1
    assert "Retrieved" not in build.log
    assert third.build().steps == []
    assert one.contents(*ARTIFACT) == other.contents(*ARTIFACT) == third.contents(*ARTIFACT)


def test_scons_cache_flags(toy, tmp_path):
    one, other = toy(BODY, "one", a=MODEL), toy(BODY, "other", a=MODEL)
    one.build("--cache-readonly")
    assert not (tmp_path / "cache/modelbuild").exists()
    one.build("--cache-force")
    assert len(other.build("--no-cache").steps) == 5
    other.build("-c")
    assert other.build().steps == []
    other.build("-c")
    assert "Retrieved" not in other.build("--cache-show").log


def test_no_cache_covers_all_of_a_calls_steps_and_what_is_built_from_it(toy):
    body = """
CacheDir('../cache')
env.UnityClass('A.cs', NoCache(env.Barracuda('out/a', 'a.onnx')))
env.NetDef('out/b', NoCache(env.Model('build/b', 'b.onnx')))
"""
    project = toy(body, a=MODEL, b="weights")
    project.build("--cache-force")
    assert project.files("../cache/modelbuild") == []


def test_no_cache_leaves_other_artifacts_cached(toy):
    body = """
CacheDir('../cache')
a = env.Model('build/a', 'a.onnx')
NoCache(env.Barracuda('out/private', a))
env.NetDef('out/public', a)
"""
    toy(body, "one", a=MODEL).build()
    assert sorted(toy(body, "other", a=MODEL).build().steps) == ["Barracuda", "Check", "Frontend", "Fuse", "Reference"]


def test_a_cache_that_cannot_be_used_costs_one_warning(toy):
    project = toy(BODY, a=MODEL)
    project.write("../cache/modelbuild", "a file where the folder should be")
    assert project.build().log.count("warning") == 1
    assert (project / "out/a.pb").exists()
