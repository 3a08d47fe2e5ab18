"""`MODELBUILD_CLUSTER`, through real `scons` runs against a real Dask scheduler and workers on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.project import finish
from tests.support.toy import naming_weights
from tests.support.waiting import Gate, free_port, until

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

BODY = "env.NetDef('out/a', 'a.onnx')"

# Every port that these open is on loopback.
_SCHEDULER = """
import asyncio, sys, distributed
async def main():
    async with distributed.Scheduler(host="127.0.0.1", port=int(sys.argv[1]), dashboard_address="127.0.0.1:0") as it:
        await it.finished()
asyncio.run(main())
"""
_WORKER = """
import asyncio, sys, distributed
async def main():
    ports = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with distributed.Worker(sys.argv[1], name=sys.argv[2], nthreads=2, local_directory=".", **ports) as it:
        await it.finished()
asyncio.run(main())
"""


class Cluster:
    def __init__(self, folder, package):
        self._folder, self._package = folder, package
        self._processes = {}
        port = free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self._start("scheduler", _SCHEDULER, port)
        self._client = distributed.Client(self.address, timeout=120, set_as_default=False)

    def workers(self):
        return {worker["name"] for worker in self._client.scheduler_info()["workers"].values()}

    def add_worker(self, name, libraries=""):
        self._start(name, _WORKER, self.address, name, libraries=libraries)
        until(lambda: name in self.workers())

    def remove_worker(self, name):
        self._processes[name].kill()
        until(lambda: name not in self.workers())

    def freeze_worker(self, name):
        psutil.Process(self._processes[name].pid).suspend()

    def owner_of(self, pid):
        parent = psutil.Process(pid).ppid()
        return next(name for name, process in self._processes.items() if process.pid == parent)

    def close(self):
        self._client.close()
        for process in self._processes.values():
            process.kill()
            process.wait()

    def _start(self, name, script, *arguments, libraries=""):
        folder = self._folder / name
        folder.mkdir()
        self._processes[name] = subprocess.Popen(
            [sys.executable, "-c", script, *map(str, arguments)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, [self._package, libraries])))},
            stderr=subprocess.DEVNULL,
        )


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory, toy_package):
    started = Cluster(tmp_path_factory.mktemp("cluster"), toy_package)
    yield started
    started.close()


@pytest.fixture
def cluster(scheduler):
    yield scheduler
    for name in scheduler.workers():
        scheduler.remove_worker(name)


def test_steps_run_there_and_give_the_same_bytes_and_messages(toy, cluster):
    cluster.add_worker("only")
    body = """
import atexit; atexit.register(lambda: print("imported Dask:", "distributed" in sys.modules))
env.Hexagon('out/a', 'a.onnx', calibration='samples')
env.NetDef('out/bad', 'bad.onnx')
env.Hexagon('out/unlocked', 'bad.onnx', lock='a.lock')
"""
    here, there = (toy(body, folder, bad="check: refuse") for folder in ("here", "there"))
    for project in (here, there):
        project.write("a.onnx", naming_weights("w/a.bin"))
        project.write("w/a.bin", "weights\nemit: pid")
        project.write("samples/deeper/1.npy", "sample")
    here.fails("-k")
    log = there.fails("-k", "-j2", MODELBUILD_CLUSTER=cluster.address).log
    assert cluster.owner_of(int(log.partition("note: pid ")[2].split()[0])) == "only"
    assert "bad.onnx: the toy refuses" in log
    assert "bad.onnx: a.lock is missing" in log
    assert "imported Dask: False" in log
    names = [f"out/{name}" for name in here.files("out")]
    assert {"out/a.data", "out/bad.pb.check.json"} < set(names)
    assert there.contents(*names) == here.contents(*names)


def test_a_worker_with_other_library_versions_is_refused(toy, cluster, tmp_path):
    (tmp_path / "older/numpy-1.0.dist-info").mkdir(parents=True)
    cluster.add_worker("outdated", libraries=tmp_path / "older")
    project = toy(BODY, a="frontend: pid")
    log = project.fails(MODELBUILD_CLUSTER=cluster.address, MODELBUILD_TIMEOUT=2).log
    assert "numpy is 1.0 there" in log
    cluster.add_worker("current")
    log = project.build(MODELBUILD_CLUSTER=cluster.address).log
    assert log.count("is not used: numpy is 1.0 there") == 1
    assert cluster.owner_of(int(log.partition("note: pid ")[2].split()[0])) == "current"


def test_losing_the_only_worker_loses_nothing(toy, cluster, tmp_path):
    gate = Gate(tmp_path)
    cluster.add_worker("doomed")
    project, clean = (toy(BODY, folder, a=gate.order("emit")) for folder in ("project", "clean"))
    scons = project.start("-Q", MODELBUILD_CLUSTER=cluster.address, MODELBUILD_TIMEOUT=120)
    assert cluster.owner_of(gate.await_stage()) == "doomed"
    cluster.remove_worker("doomed")
    cluster.add_worker("relief")
    build = finish(scons)
    assert build.status == 0, build.log
    clean.build()
    assert project.contents("out/a.pb", "out/a.data") == clean.contents("out/a.pb", "out/a.data")


@pytest.mark.parametrize("moment", ["before the build", "during a step"])
def test_a_silent_worker_is_passed_over(toy, cluster, tmp_path, moment):
    gate = Gate(tmp_path)
    cluster.add_worker(f"one, {moment}")
    cluster.add_worker(f"other, {moment}")
    project = toy(BODY, a=gate.order("fuse") if moment == "during a step" else "weights")
    if moment == "before the build":
        cluster.freeze_worker(f"one, {moment}")
    scons = project.start("-Q", MODELBUILD_CLUSTER=cluster.address, MODELBUILD_TIMEOUT=4)
    if moment == "during a step":
        cluster.freeze_worker(cluster.owner_of(gate.await_stage()))
        gate.release()
    build = finish(scons)
    assert build.status == 0, build.log
    assert build.log.count("is not used: no answer came") == 1


def test_tls_with_no_certificates(toy):
    log = toy(BODY, a="weights").fails(MODELBUILD_CLUSTER=f"tls://127.0.0.1:{free_port()}", MODELBUILD_TIMEOUT=1).log
    assert "tls:// needs certificates" in log


def test_an_output_that_is_long_in_coming_back(toy, cluster):
    cluster.add_worker("patient")
    project = toy("env.Model('build/a', 'a.onnx')", a="fuse: swell")
    project.build(MODELBUILD_CLUSTER=cluster.address)
    assert (project / "build/a.fused.onnx").stat().st_size == 200_000_000
    (project / "build/a.fused.onnx").unlink()


def test_losing_the_scheduler_fails_the_step(toy, toy_package, tmp_path):
    gate = Gate(tmp_path)
    with closing(Cluster(tmp_path, toy_package)) as own:
        own.add_worker("only")
        scons = toy(BODY, a=gate.order("frontend")).start("-Q", MODELBUILD_CLUSTER=own.address, MODELBUILD_TIMEOUT=3)
        gate.await_stage()
    build = finish(scons)
    assert build.status != 0
    assert "the connection to the cluster" in build.log
    assert "Traceback" not in build.log


def test_a_scheduler_that_is_not_there(toy):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        log = toy(BODY, a="weights").fails(MODELBUILD_CLUSTER=address, MODELBUILD_TIMEOUT=0.3).log
    assert "no Dask scheduler answers" in log
