"""A user's repository in a scratch folder, built by a real `scons`."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]

_STEP = re.compile(
    r"^(Freeze|Frontend|Fuse|Calibrate|Quantize|NetDef|Barracuda|Hexagon|LiteRT|Qnn|Onnx"
    r"|Reference|Check|Embed|Release|Report) \S",
    re.M,
)
_PREAMBLE = """import sys, modelbuild; sys.modules["SCons.Tool.modelbuild"] = modelbuild
env = Environment(tools={tools})
"""


@dataclass
class Build:
    status: int
    log: str  # standard output and error

    @property
    def steps(self):
        """The names of the steps that ran, in order."""
        return _STEP.findall(self.log)


class Project:
    """`body` is the SConstruct after the line that makes `env`. With `compilers`, `env` has SCons' default tools."""

    def __init__(self, root, body="", *, compilers=False, package_root=CHECKOUT):
        self.root = root
        self._tools = ["default", "modelbuild"] if compilers else ["modelbuild"]
        self._package_root = package_root
        self.declare(body)

    def __truediv__(self, name):
        return self.root / name

    def declare(self, body):
        self.write("SConstruct", f"{_PREAMBLE.format(tools=self._tools)}{body}\n")

    def write(self, name, content):
        """Write text or bytes, making folders as needed."""
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def add(self, source, name):
        """Copy a file or a folder in."""
        if source.is_dir():
            shutil.copytree(source, self / name, copy_function=shutil.copyfile)
        else:
            self.write(name, source.read_bytes())

    def contents(self, *names):
        return [(self / name).read_bytes() for name in names]

    def files(self, folder="."):
        """Every file under a folder, by its path from there."""
        top = self / folder
        return sorted(path.relative_to(top).as_posix() for path in top.rglob("*") if path.is_file())

    def start(self, *words, module="SCons", cwd=".", **environment):
        """A running `scons`. Upper-case keywords are environment variables."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MODELBUILD", "SCONS"))}
        search_path = os.pathsep.join(filter(None, [str(self._package_root), os.environ.get("PYTHONPATH")]))
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, words)],
            cwd=self / cwd,
            env=inherited | {"PYTHONPATH": search_path} | {name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )

    def scons(self, *flags, **environment):
        """Run `scons -Q`, whatever its outcome."""
        return finish(self.start("-Q", *flags, **environment))

    def build(self, *flags, **environment):
        """Run `scons -Q`, which must succeed."""
        build = self.scons(*flags, **environment)
        assert build.status == 0, build.log
        return build

    def fails(self, *flags, **environment):
        """Run `scons -Q`, which must fail, and with no traceback."""
        build = self.scons(*flags, **environment)
        assert build.status != 0, build.log
        assert "Traceback" not in build.log, build.log
        return build

    def modelbuild(self, *words, **environment):
        """Run the `modelbuild` command in the project's folder."""
        return finish(self.start(*words, module="modelbuild", **environment))


def finish(process):
    try:
        log, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    return Build(process.returncode, log)
