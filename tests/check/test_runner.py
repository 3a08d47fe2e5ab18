import json
import shlex
import sys
import zipfile
from pathlib import Path

import pytest

from modelbuild.execution.runner import on_this_machine
from tests.support.checking import check_file, cnn, command, convert, samples
from tests.support.graphs import weights
from tests.support.project import Project

SIMULATING = """import sys, numpy, modelbuild
*_, artifact, weights, inputs, outputs = sys.argv[1:]
results = modelbuild.run(artifact, dict(numpy.load(inputs)), raw=True)
"""
RIGHT = SIMULATING + "numpy.savez(outputs, **results)\n"
SAVING = "import sys, numpy; numpy.savez(sys.argv[-1], {})".format


@pytest.fixture
def model(tmp_path):
    return cnn(tmp_path / "m.onnx")


@pytest.fixture
def one_sample(tmp_path):
    return "--samples", samples(tmp_path / "one.npz", image=weights(1, 4, 8, 8))


def runner(folder, script, *words):
    (folder / "phone.py").write_text(script)
    return "--runner", shlex.join([sys.executable, str(folder / "phone.py"), *words])


@pytest.mark.parametrize(("target", "kind"), [("netdef", "simulator"), ("onnx", "runtime")])
def test_the_check_file_says_what_ran_the_artifact(model, target, kind):
    assert check_file(convert(model, to=target))["ran_on"]["kind"] == kind


def test_the_check_file_names_the_runner_but_no_path_and_no_argument(model, one_sample, tmp_path):
    artifact = convert(model, *one_sample, *runner(tmp_path, RIGHT, "--token=hush"), to="netdef")
    assert check_file(artifact)["ran_on"] == {"kind": "runner", "description": f"{Path(sys.executable).name} phone.py"}


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("print(*range(99), sep='\\n'); raise SystemExit('no device')", "exited with status 1"),
        ("", "wrote no outputs.npz"),
        ("import sys; open(sys.argv[-1], 'w').write('text')", "not an archive of NumPy arrays"),
        (SAVING("scores=['a']"), "expected numbers"),
        (SAVING("other=[1.0]"), "gave 'other', but the manifest lists 'scores'"),
        (SAVING("scores=[[1.0, 0, 0]]"), "has the shape [1, 3]"),
        (SAVING("scores=[[0.25] * 4]"), "above max_error"),
    ],
)
def test_a_runner_that_goes_wrong_fails_the_check(model, one_sample, tmp_path, script, complaint):
    done = command("convert", model, "--to", "netdef", "-o", tmp_path / "m", *one_sample, *runner(tmp_path, script))
    assert (done.status, complaint in done.err, (tmp_path / "m.pb").exists()) == (1, True, False), done.err
    if "status" in complaint:
        assert {"98", "no device"} <= (lines := set(map(str.strip, done.err.splitlines())))
        assert "1" not in lines


def test_the_check_command_takes_a_runner(model, one_sample, tmp_path):
    checking = "check", convert(model, to="netdef"), model, *one_sample
    assert command(*checking, *runner(tmp_path, RIGHT), "--json").json["ran_on"]["kind"] == "runner"
    missing = command(*checking, "--runner", "no-such-program x")
    assert (missing.status, "`no-such-program` cannot be started" in missing.out) == (1, True)
    assert command(*checking, "--runner", "'open").status == 2
    assert command(*checking, "--runner", "x", "--layers").status == 2


def test_a_build_depends_on_the_runners_files_and_on_no_folder(tmp_path):
    sconscript = f"""Import("env")
made = env.Command("made.txt", [], lambda target, source, env: open(str(target[0]), "w").close())
words = [{sys.executable!r}, "phone.py", "made.txt", "#top.txt", Dir("#app").abspath, "$HOME", "/no/such/file"]
env.ModelRelease("r.zip", env.NetDef("m", "m.onnx", samples="one.npz", runner=words))
"""
    expecting = "assert [open(name).read() for name in sys.argv[1:3]] == ['', 'top']\n"
    expecting += "assert sys.argv[3:6] == ['app', '$HOME', '/no/such/file'] and open('top.txt')\n"

    def checkout(name):
        body = "SConscript('app/SConscript', variant_dir='out', duplicate=False, exports='env')"
        project = Project(tmp_path / name, f"CacheDir({str(tmp_path / 'cache')!r})\n{body}")
        project.write("app/SConscript", sconscript)
        project.write("app/phone.py", RIGHT + expecting)
        project.write("top.txt", "top")
        cnn(project / "app/m.onnx")
        samples(project / "app/one.npz", image=weights(1, 4, 8, 8))
        return project

    first, second = checkout("first"), checkout("second")
    assert "Check" in first.build().steps
    assert "Check" not in second.build().steps
    with zipfile.ZipFile(second / "out/r.zip") as archive:
        provenance = json.dumps([archive.read(name).decode("latin-1") for name in archive.namelist()])
    assert "phone.py made.txt top.txt" in provenance
    assert str(tmp_path) not in provenance
    second.write("top.txt", "changed")
    assert "AssertionError" in second.scons().log
    assert not (second / "out/m.pb").exists()


def test_a_step_with_a_runner_stays_off_the_cluster(model, one_sample, tmp_path, monkeypatch):
    sent = []

    def backend(perform, settings):
        return lambda job, drafts: sent.append(job.step.name) or on_this_machine(perform)(job, drafts)

    monkeypatch.setattr("modelbuild.execution.cluster.backend", backend)
    monkeypatch.setenv("MODELBUILD_CLUSTER", "tcp://127.0.0.1:1")
    convert(model, *one_sample, *runner(tmp_path, RIGHT), to="netdef")
    assert "Reference" in sent
    assert "Check" not in sent
