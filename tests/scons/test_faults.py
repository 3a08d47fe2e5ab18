"""Seeded mishaps. After each, the artifacts must be those of a clean build."""

import os
import random
import shutil
import signal
import time
from contextlib import suppress
from itertools import count

import pytest

from tests.support.project import finish
from tests.support.toy import naming_weights

BODY = """
a = env.Model("build/a", "a.onnx", calibration="samples")
env.NetDef("out/cpu", a, precision={precision!r})
env.Hexagon("out/dsp", a, check={check})
env.Barracuda("out/unity", "b.onnx", version={version!r})
"""
CHOICES = {"precision": ["fp32", "fp16", "uint8"], "check": [True, False], "version": ["1.0", "3.0"]}
SLOW = "".join(f"\n{stage}: dawdle" for stage in ("frontend", "fuse", "emit", "check"))
_FOLDERS = count()


class World:
    """A project with a cache, and the things that may happen to it."""

    def __init__(self, toy, seed, folder="project"):
        self.random = random.Random(seed)
        self.options = {name: values[0] for name, values in CHOICES.items()}
        self._toy, self._has_lost_signatures = toy, False
        self.project = toy("", folder, b="weights" + SLOW)
        self.project.write("a.onnx", naming_weights("a.bin"))
        self.project.write("a.bin", "0" + SLOW)
        self.project.write("samples/first.npy", "0")
        self.change_an_option()

    def change_an_option(self):
        name = self.random.choice(sorted(CHOICES))
        self.options[name] = self.random.choice(CHOICES[name])
        self.project.declare("CacheDir('../cache')" + BODY.format(**self.options))

    def edit_a_source(self):
        """From a few contents of one size, so that old results come back, and often under one old date."""
        name = self.random.choice(["a.bin", "b.onnx", "samples/first.npy", "samples/second.npy"])
        path = self.project.write(name, f"{self.random.randrange(3)}{SLOW}")
        if self.random.random() < 0.7:
            os.utime(path, (1e9, 1e9))

    def remove_a_sample(self):
        (self.project / "samples/second.npy").unlink(missing_ok=True)

    def damage_some_files(self):
        folder = self.random.choice(["build", "out", "../cache/modelbuild"])
        # With neither a record nor a marker, an output is taken for the user's own, and left alone.
        spared = (".json", ".fused.onnx", ".statistics") if self._has_lost_signatures else ()
        names = [name for name in self.project.files(folder) if not name.endswith(spared)]
        for name in self.random.sample(names, min(len(names), 6)):
            path = self.project / folder / name
            content = path.read_bytes()
            self.random.choice([path.unlink, lambda p=path, c=content: p.write_bytes(c[::-1][: len(c) - 1])])()

    def lose_a_record(self):
        self.project.build()
        self._has_lost_signatures = True
        (self.project / self.random.choice([".sconsign.dblite", ".modelbuild.digests"])).unlink(missing_ok=True)

    def assert_like_a_clean_build(self):
        clean = self._toy(BODY.format(**self.options), f"clean{next(_FOLDERS)}")
        for name in ("a.onnx", "a.bin", "b.onnx", "samples"):
            clean.add(self.project / name, name)
        clean.build("-j2")
        assert self.project.files("out") == clean.files("out")
        names = [f"out/{name}" for name in clean.files("out")]
        assert self.project.contents(*names) == clean.contents(*names)


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_damage_and_builds(toy, seed):
    world = World(toy, seed)
    events = [world.edit_a_source, world.change_an_option, world.damage_some_files] * 2
    events += [world.remove_a_sample, world.lose_a_record]
    for _ in range(2):
        for _ in range(3):
            for event in world.random.sample(events, 3):
                event()
            world.project.build(
                world.random.choice(["-j1", "-j3"]), world.random.choice(["out", "build", "out/dsp.pb"])
            )
        world.project.build()
        world.assert_like_a_clean_build()


@pytest.mark.parametrize("seed", range(3))
def test_kills_at_random_moments(toy, seed):
    psutil = pytest.importorskip("psutil")
    world = World(toy, seed)
    for _ in range(4):
        world.edit_a_source()
        world.change_an_option()
        scons = world.project.start("-Q", "-k", "-j2", PYTHONUNBUFFERED=1)
        for _ in range(world.random.randint(1, 5)):
            scons.stdout.readline()
        time.sleep(world.random.uniform(0, 0.04))
        with suppress(psutil.NoSuchProcess):
            driver = psutil.Process(scons.pid)
            victims = world.random.choice([[driver], driver.children(), [driver, *driver.children()]])
            for victim in victims:
                victim.send_signal(signal.SIGKILL)
        assert "Traceback" not in finish(scons).log
    world.project.build()
    world.assert_like_a_clean_build()


def test_a_full_disk(toy):
    """A limit on the size of files fails each write part of the way through, as a full disk does."""
    pytest.importorskip("resource")
    limit = """
import resource
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
SConsignFile("signatures-of-the-full-disk")
import SCons.SConsign; SCons.SConsign.write = lambda: None  # SCons reports its own failure with a traceback
"""
    world = World(toy, 0)
    project = world.project
    project.build()
    world.edit_a_source()
    shutil.rmtree(project / "out")
    body = (project / "SConstruct").read_text()
    project.write("SConstruct", body + limit)
    assert "File too large" in project.fails("-k").log
    assert project.files("out") == []
    assert not [name for name in project.files("..") if "partial" in name]
    project.write("SConstruct", body)
    project.build()
    world.assert_like_a_clean_build()


def test_several_builds_share_one_cache(toy):
    worlds = [World(toy, 0, f"checkout{index}") for index in range(4)]
    worlds[0].project.build("-n")
    for build in map(finish, [world.project.start("-Q", "-j2", "--random") for world in worlds]):
        assert build.status == 0, build.log
        assert "warning" not in build.log
    worlds[0].assert_like_a_clean_build()
    names = [f"out/{name}" for name in worlds[0].project.files("out")]
    assert all(world.project.contents(*names) == worlds[0].project.contents(*names) for world in worlds)
    assert World(toy, 0, "latecomer").project.build().steps == []
