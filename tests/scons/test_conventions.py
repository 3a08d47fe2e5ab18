"""The builders behave as SCons users expect any builder to."""

import os
import subprocess
import sys
import venv

import pytest

from tests.support.project import CHECKOUT
from tests.support.toy import naming_weights

NETDEF = "env.NetDef('out/a', 'a.onnx')"


def test_dry_run_and_question_write_nothing(toy):
    project = toy("CacheDir('cache')\n" + NETDEF, a="weights")
    assert len(project.build("-n").steps) == 5
    assert project.scons("-q").status == 1
    assert [name for name in project.files() if not name.startswith(("cache/", ".sconsign"))] == [
        "SConstruct",
        "a.onnx",
    ]
    project.build()
    assert project.scons("-q", "out/a.pb").status == 0


def test_clean_removes_all_but_the_lock(toy):
    project = toy("env.Hexagon('out/a', 'a.onnx', calibration='s.npz', lock='a.lock')", a="weights")
    project.write("s.npz", "samples")
    assert "Calibrate" in project.build("lock-models").steps
    assert "Calibrate" not in project.build().steps
    project.write("out/.a.pb.partial/a.pb", "left by a killed build")
    project.build("-c", "lock-models")
    project.build("-c")
    assert project.files("out") == project.files("build") == []
    assert (project / "a.lock").exists()
    assert "by itself" in project.fails("lock-models", "all-models").log


def test_a_missing_lock_is_left_to_the_stage_to_explain(toy):
    project = toy("env.Hexagon('out/a', 'a.onnx', calibration='s.npz', lock='a.lock', check=False)", a="weights")
    project.write("s.npz", "samples")
    assert "a.lock is missing, says the stage" in project.fails().log


def test_builders_return_what_the_runtime_loads(toy):
    body = (
        "m = env.Model('build/a.v2', 'a.onnx')\nenv.Install('ship', [env.NetDef('o', m), env.Barracuda('o.nn', m), m])"
    )
    project = toy(body, a="weights", b="unused")
    project.build("ship")
    assert project.files("ship") == ["a.v2.fused.onnx", "o.data", "o.nn", "o.pb"]


def test_all_models_builds_every_artifact_and_nothing_else(toy):
    project = toy(f"{NETDEF}\nenv.Onnx('out/b', 'a.onnx')\nenv.Command('other', [], Touch('$TARGET'))", a="weights")
    project.build("all-models")
    assert {"a.pb", "b.onnx"} < set(project.files("out"))
    assert not (project / "other").exists()


@pytest.mark.parametrize("duplicate", [True, False])
def test_a_variant_dir_reads_sources_where_they_are(toy, duplicate):
    project = toy(f"SConscript('src/SConscript', variant_dir='debug', duplicate={duplicate}, exports='env')")
    project.write("src/SConscript", "Import('env')\nenv.Hexagon('a', Glob('*.onnx'), calibration='samples')")
    project.write("src/a.onnx", naming_weights("a.bin"))
    project.write("src/a.bin", "one")
    project.write("src/samples/1.npy", "sample")
    project.build()
    assert (project / "debug/a.pb").exists()
    assert (project / "src/a.bin").stat().st_nlink == 1
    assert project.build().steps == []
    project.write("src/a.bin", "two")
    assert "Hexagon" in project.build().steps


@pytest.mark.parametrize("duplicate", [True, False])
def test_a_lock_is_written_beside_the_sources_of_a_variant_dir(toy, duplicate):
    project = toy(f"SConscript('src/SConscript', variant_dir='debug', duplicate={duplicate}, exports='env')")
    project.write("src/SConscript", "Import('env')\nenv.Hexagon('a', '#a.onnx', calibration='#s.npy', lock='a.lock')")
    project.write("a.onnx", "weights")
    project.write("s.npy", "sample")
    project.build("lock-models")
    assert project.files("src") == ["SConscript", "a.lock"]
    assert "Hexagon" in project.build().steps
    assert not (project / "debug/a.lock").exists()


def test_sources_and_results_in_a_repository(toy):
    shared = toy(NETDEF, "shared", a="weights")
    project = toy(f"Repository('../shared')\n{NETDEF}")
    project.build()
    shared.build()
    assert project.contents("out/a.data") == shared.contents("out/a.data")
    variant = toy("Repository('../shared')\nenv.NetDef('out/a', 'a.onnx', precision='fp16')", "variant")
    assert "NetDef" in variant.build().steps


@pytest.mark.parametrize("flags", [[], ["--implicit-cache"]])
def test_files_that_other_builders_read_too(toy, flags):
    project = toy(f"env.Install('0', ['a.onnx', 'a.bin'])\n{NETDEF}\nenv.Install('z', ['a.onnx', 'a.bin'])")
    project.write("a.onnx", naming_weights("a.bin"))
    for weights in ("one", "two"):
        project.write("a.bin", weights)
        assert "Frontend" in project.build(*flags).steps
        assert project.contents("0/a.bin", "z/a.bin") == [weights.encode()] * 2
        assert project.build(*flags).log == "scons: `.' is up to date.\n"


def test_up_and_directory_flags_and_paths_from_the_top(toy):
    project = toy("env['NAME'] = 'b'\nSConscript('sub/SConscript', exports='env')", a="weights")
    project.write("sub/SConscript", "Import('env')\nenv.NetDef('$NAME', '#a.onnx', check=False)")
    assert "NetDef" in project.build("-u", cwd="sub").steps
    assert (project / "sub/b.pb").exists()
    assert project.build("-C", project.root, cwd="..").steps == []


def test_a_target_outside_the_tree_with_an_awkward_name(toy):
    project = toy("env.Barracuda('../unity é/My $$Model', 'a.onnx')", a="weights")
    project.build("all-models")
    assert project.files("../unity é") == ["My $Model.nn", "My $Model.nn.check.json", "My $Model.nn.json"]


def test_a_generated_model_and_its_generated_weights(toy):
    body = """
env.NetDef('out/a', 'gen/m.onnx', check=False)
env.Command('gen/m.onnx', 'm.in', Copy('$TARGET', '$SOURCE'))
env.Command('gen/w.bin', 'w.in', Copy('$TARGET', '$SOURCE'))
"""
    project = toy(body)
    project.write("m.in", naming_weights("w.bin"))
    project.write("w.in", "one")
    project.build("-n", "out")
    project.build("-j2", "out")
    assert project.build("out").steps == []
    project.write("w.in", "two")
    assert project.build("out").steps == ["Frontend", "Fuse", "NetDef"]


@pytest.mark.parametrize("target", ["'gen/saved_model.pb'", "Dir('gen')"])
def test_a_generated_saved_model(toy, target):
    action = "[Mkdir('gen'), Copy('gen/saved_model.pb', '$SOURCE')]"
    project = toy(f"env.Command({target}, 'a.onnx', {action})\nenv.Model('build/a', 'gen')", a="weights")
    assert project.build("build").steps == ["Freeze", "Frontend", "Fuse"]
    assert project.build("build").steps == []


def test_upper_case_keywords_override_variables(toy):
    body = "env.Clone().NetDef('out/a', 'a.onnx', MODELBUILD_DIR='#tmp', MODELBUILD_COMSTR='<$MODELBUILD_STEP>')"
    project = toy(body, a="weights")
    assert "<Frontend>\n" in project.build().log
    assert "a.pb" in project.files("tmp/out")


def test_the_memo_lies_beside_the_signature_file(toy):
    project = toy(f"{NETDEF}\nSConsignFile('state/signatures')", a="weights")
    project.build()
    assert ".modelbuild.digests" in project.files("state")


def test_depends_and_post_actions_work(toy):
    body = "a = env.NetDef('out/a', 'a.onnx')\nenv.Depends(a, 'b.onnx')\nenv.AddPostAction(a[0], Touch('done'))"
    project = toy(body, a="weights", b="one")
    project.build()
    (project / "done").unlink()
    project.write("b.onnx", "two")
    project.build()
    assert (project / "done").exists()


def test_notes_are_shown_and_stray_prints_do_no_harm(toy):
    log = toy(NETDEF, a="fuse: note two layers were left unfused\nemit: print").build().log
    assert "a.onnx: note: two layers were left unfused\n" in log


def test_warm_workers_run_successive_steps(toy):
    log = toy(NETDEF, a="frontend: pid\nfuse: pid\nemit: pid\nreference: pid\ncheck: pid").build().log
    pids = [line.split()[-1] for line in log.splitlines() if "note: pid" in line]
    assert len(pids) == 5
    assert len(set(pids[:3])) == 1
    assert len(set(pids)) <= 2


COUNTING_WORKERS = """
import atexit, psutil
atexit.register(lambda: print("started", len(psutil.Process().children())))
print("early", len(psutil.Process().children()))
"""


@pytest.mark.parametrize("setting", ["", "env['MODELBUILD_DIR'] = '#elsewhere'\n"])
def test_a_worker_starts_early_for_a_clean_build_and_not_at_all_for_nothing(toy, setting):
    project = toy(COUNTING_WORKERS + setting + NETDEF, a="weights")
    assert "early 1\n" in project.build().log
    log = project.build().log
    assert "early 0\n" in log
    assert "started 0\n" in log
    assert "started 0\n" in project.build("-c").log
    assert f"early {int(not setting)}\n" in project.build().log


def test_a_stage_can_draw_on_the_terminal(toy, toy_package):
    pty = pytest.importorskip("pty")
    project = toy(NETDEF, a="fuse: terminal")
    ours, theirs = pty.openpty()
    environment = os.environ | {"PYTHONPATH": str(toy_package)}
    subprocess.run([sys.executable, "-m", "SCons", "-s"], cwd=project.root, env=environment, stderr=theirs, check=True)
    assert b"terminal True" in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)


def test_workers_run_on_the_python_that_is_named(toy):
    project = toy(NETDEF, a="fuse: prefix")
    venv.create(project / "other", symlinks=True)
    assert "prefix other\n" in project.build("out", MODELBUILD_PYTHON="#other/bin/python").log
    assert "MODELBUILD_PYTHON is 'nowhere'" in project.fails(MODELBUILD_PYTHON="nowhere").log


def test_site_init_loads_the_checkouts_own_copy(toy, toy_package):
    project = toy("", a="fuse: note by a toy")
    project.add(CHECKOUT / "site_scons", "site_scons")
    project.add(toy_package / "modelbuild", "modelbuild")
    project.write("SConstruct", "Environment(tools=['modelbuild']).Model('models/a', 'a.onnx')")
    (project / "models").mkdir()
    assert "by a toy" in project.build("-u", cwd="models", PYTHONPATH=CHECKOUT).log


WITH_A_FINALIZER = """
class Cycle:
    def __del__(self, open=open):
        open('finalized', 'w').close()
held = Cycle()
held.itself = held
"""
COUNTING = "import atexit, gc\natexit.register(lambda: print('skipped', gc.get_freeze_count() > 0))\n"


@pytest.mark.parametrize("has_finalizer", [False, True])
def test_the_last_collection_is_skipped_unless_a_finalizer_waits_for_it(toy, has_finalizer):
    project = toy(NETDEF + WITH_A_FINALIZER * has_finalizer, a="weights")
    project.write("SConstruct", COUNTING + (project / "SConstruct").read_text())
    assert f"skipped {not has_finalizer}" in project.build().log
    assert (project / "finalized").exists() == has_finalizer


@pytest.mark.parametrize(
    "left_open",
    [
        "log = open('kept', 'wb')\nlog.write(b'text')\ndef in_a_cycle(): pass",
        "env['LOG'] = open('kept', 'w')\nenv['LOG'].write('text')",
        "import zipfile\nenv['Z'] = zipfile.ZipFile('kept', 'w')\nenv['Z'].writestr('a', 'text')",
        "import os\nenv['PIPE'] = os.popen('cat > kept', 'w')\nenv['PIPE'].write('text')",
    ],
)
def test_a_file_that_an_sconscript_leaves_open_is_flushed(toy, left_open):
    project = toy(f"{NETDEF}\n{left_open}\n", a="weights")
    for _ in ("with workers", "with nothing to do"):
        project.build()
        assert b"text" in (project / "kept").read_bytes()
        (project / "kept").unlink()


SLOW_ENVIRONMENTS = """
import time, SCons.Environment
make = SCons.Environment.Base.__init__
def slowly(*arguments, **keywords):
    print('making an environment')
    time.sleep(0.3)
    make(*arguments, **keywords)
SCons.Environment.Base.__init__ = slowly
"""
COMMANDS = """
for name in 'cd':
    env.Command(f'{folder}/{name}', [], Touch('$TARGET'))
"""


@pytest.mark.parametrize("folder", ["out", "models", "zone"])
def test_parallel_jobs_of_other_builders_make_the_default_environment_once(toy, folder):
    models = f"{NETDEF}\nenv.NetDef('out/b', 'models/b.onnx')\nfolder = {folder!r}"
    project = toy(models + COMMANDS + SLOW_ENVIRONMENTS, a="one", **{"models/b": "two"})
    assert project.build("-j4").log.count("making an environment") == 1


@pytest.mark.parametrize("targets", [(), ("out",), ("all-models",)])
def test_models_need_no_default_environment(toy, targets):
    project = toy(f"{NETDEF}\nenv.NetDef('out/b', 'models/b.onnx'){SLOW_ENVIRONMENTS}", a="one", **{"models/b": "two"})
    first, second = (project.build("-j4", *targets).log for _ in range(2))
    assert "Built out/b" in first.replace("\\", "/")
    assert "making an environment" not in first + second


def test_an_action_on_a_folder_of_artifacts_runs_in_the_default_environment(toy):
    announce = "AddPostAction(Dir('out'), lambda target, source, env: print('run in', env['WHICH']))"
    project = toy(f"{NETDEF}\nenv['WHICH'] = 'mine'\nDefaultEnvironment(WHICH='default')\n{announce}", a="weights")
    assert "run in default" in project.build().log
