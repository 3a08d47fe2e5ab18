"""`modelbuild convert` follows the builders' plans. The toy stages write every option into every file."""

import pytest

KEYWORDS = """inputs={"x:0": [None, 3, 8], "y": [2]}, outputs=["b", "a", "c"], constants={"k": [1, 2.5], "on": True},
state={"h": "h_out"}, calibration=["one.npy", "two.npy"], preprocess={"mean": [1, 2, 3], "channels": "BGR"},
precision="uint8", version="1.0", obfuscate=True, check={"min_cosine": 0.5}"""
FLAGS = """--inputs x:0=None,3,8 --inputs {"y":[2]} --outputs b,a --outputs c --constants k=[1,2.5] --constants on=true
--state h=h_out --calibration one.npy --calibration two.npy --preprocess channels=bgr --preprocess mean=1,2,3
--precision uint8 --version 1.0 --obfuscate --check min_cosine=0.5"""


def convert(project, *words):
    return project.modelbuild("convert", *words)


def test_flags_give_the_same_bytes_as_keywords(toy):
    project = toy(f"env.NetDef('scons/a', 'a.onnx', {KEYWORDS})", a="weights\nfuse: note worth knowing")
    project.write("one.npy", "1")
    project.write("two.npy", "2")
    project.build()
    done = convert(project, "a.onnx", "--to", "NetDef", "-o", "shell/a.pb", *FLAGS.split())
    note, line, *files = done.log.splitlines()
    assert (done.status, note, files) == (0, "a.onnx: note: worth knowing", ["shell/a.pb", "shell/a.data"])
    assert line.startswith("Built shell/a.pb: ")
    names = project.files("scons")
    assert project.files("shell") == names
    assert project.contents(*(f"shell/{n}" for n in names)) == project.contents(*(f"scons/{n}" for n in names))


def test_no_check_and_writing_a_lock(toy):
    project = toy("env.Hexagon('a', 'a.onnx', calibration='s.npy', lock='scons.lock')", a="weights")
    project.write("s.npy", "sample")
    project.build("lock-models")
    flags = "a.onnx --to hexagon -o out/a --no-check --calibration s.npy --lock shell.lock --write-lock"
    assert convert(project, *flags.split()).status == 0
    assert project.files("out") == ["a.data", "a.pb", "a.pb.json"]
    assert project.contents("shell.lock") == project.contents("scons.lock")


@pytest.mark.parametrize("order", ["frontend: refuse", "check: refuse", "emit: bug"])
def test_a_model_at_fault_exits_with_1(toy, order):
    project = toy("", a=order)
    done = convert(project, "a.onnx", "--to", "barracuda", "-o", "out/a")
    assert done.status == 1
    assert done.log.startswith("modelbuild convert: a.onnx: ")
    assert "Traceback" not in done.log
    assert not (project / "out/a.nn").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("a.onnx --to netdef", "required: -o"),
        ("--to netdef -o a", "no source files were given"),
        ("--config m.yml -o out --precision fp16", "those in the file"),
        ("gone.onnx --to netdef -o a", "gone.onnx: there is no such file"),
        ("a.onnx --to netdef -o out/", "the artifact's name"),
        ("a.onnx --to onnx -o a", "written over its own source"),
        ("a.onnx --to onnx -o out/../a", "written over its own source"),
        ("a.onnx --to barracuda -o a --runtime gpu", "--runtime is not an option of this target"),
        ("a.onnx --to barracuda -o a --precision uint8", "expected 'fp32' or 'fp16'"),
        ("a.onnx --to netdef -o a --inputs x=1,three", "for 'x'"),
        ("a.onnx --to netdef -o a --write-lock", "needs --lock"),
    ],
)
def test_a_wrong_call_exits_with_2(toy, flags, words):
    project = toy("", a="weights")
    done = convert(project, *flags.split())
    assert done.status == 2
    assert words in done.log
    assert project.files() == ["SConstruct", "a.onnx"]
    assert project.contents("a.onnx") == [b"weights\n"]


@pytest.mark.parametrize("target", ["netdef", "hexagon"])
def test_a_switch_that_two_targets_share_takes_no_value(toy, target):
    assert toy("", a="weights").modelbuild("convert", "a.onnx", "--obfuscate", "--to", target, "-o", "a").status == 0
