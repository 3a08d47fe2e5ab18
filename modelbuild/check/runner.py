"""The user's own command, which runs an artifact on their phone or emulator in place of the simulator."""

import os
import zipfile
import zlib
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.lib import format as npy

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError, require
from modelbuild.plan.command import Command, describe

_TIMEOUT = 900  # seconds for one call, so that a phone that was unplugged cannot stall the build
_LAST_LINES = 20
_LONGEST_LINE = 500


class Runner:
    """Calls `COMMAND... FILE... inputs.npz outputs.npz` in the current folder, once for each set of inputs.

    Where the artifact has signatures, the environment variable MODELBUILD_SIGNATURE names the one to run.
    """

    def __init__(self, command: Command, files: Sequence[Path], signature: str | None = None) -> None:
        self._words = [*command, *files]
        self._variables = os.environ | {"MODELBUILD_SIGNATURE": signature or ""}
        self.description = describe(command)

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        with TemporaryDirectory(prefix="modelbuild-", ignore_cleanup_errors=True) as folder:
            inputs, outputs, log = (Path(folder, name) for name in ("inputs.npz", "outputs.npz", "log"))
            save_npz(inputs, feeds)
            try:
                self._call([*self._words, inputs, outputs], log)
                return _load_outputs(outputs)
            except ModelError as error:
                message = "\n    ".join([f"the runner `{self.description}` {error}", *_last_lines(log)])
                raise ModelError(message.replace(folder + os.sep, "")) from None

    def _call(self, words: Command, log: Path) -> None:
        import subprocess

        with log.open("wb") as file:  # not a pipe, which a daemon such as adb's would hold open
            try:
                done = subprocess.run(
                    words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=self._variables, timeout=_TIMEOUT
                )
            except OSError as error:
                raise ModelError(f"cannot be started: {error.strerror}") from None
            except subprocess.TimeoutExpired:
                raise ModelError(f"did not finish within {_TIMEOUT} seconds") from None
        require(done.returncode >= 0, f"was ended by signal {-done.returncode}")
        require(done.returncode == 0, f"exited with status {done.returncode}")


def save_npz(path: Path, tensors: Mapping[str, Array], comment: bytes = b"") -> None:
    """Writes what `np.savez` would, which takes a tensor called "file" for its own parameter. The order is C's."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = comment
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.require(tensor, requirements="C"))


def _load_outputs(path: Path) -> Arrays:
    require(path.is_file(), f"wrote no {path.name}, whose path is its last argument")
    try:
        with zipfile.ZipFile(path) as archive:
            outputs = {name.removesuffix(".npy"): npy.read_array(archive.open(name)) for name in archive.namelist()}
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(f"wrote an {path.name} that is not an archive of NumPy arrays ({error})") from None
    for name, tensor in outputs.items():
        require(tensor.dtype.kind in "fiub", f"wrote {name!r} as {tensor.dtype}, expected numbers")
    return outputs


def _last_lines(log: Path) -> list[str]:
    with log.open(errors="replace") as file:
        return [line.rstrip()[:_LONGEST_LINE] for line in deque(file, _LAST_LINES)]
