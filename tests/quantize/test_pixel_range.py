"""Samples and ranges must describe the inputs that `preprocess` does."""

import numpy as np
import pytest

from tests.support.checking import command, source

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 3, 8, 8), np.uint8)
PREPARED = (PIXELS - 127.5) / 128


def convert(folder, arrays, *flags):
    model = source(folder / "m.onnx", "(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Relu(x) }")
    np.save(folder / "x.npy", arrays)
    flags += "--calibration", folder / "x.npy", "--preprocess", "mean=127.5", "--preprocess", f"scale={1 / 128}"
    return command("convert", model, "--to", "onnx", "--precision", "uint8", "--no-check", "-o", folder / "o", *flags)


@pytest.mark.parametrize("arrays", [PREPARED, PREPARED / 4 - 0.75], ids=["all pixels", "dark pictures"])
def test_prepared_arrays_build(tmp_path, arrays):
    assert convert(tmp_path, arrays).status == 0


@pytest.mark.parametrize(
    ("arrays", "flags", "complaint"),
    [
        (PIXELS, (), "holds raw pixels from 0 to"),
        (PIXELS - 127.5, (), "holds numbers from -127.5 to"),
        (PREPARED / 255, (), "has the range"),
        (PREPARED, ("--input-ranges", "x=0,1"), "has the range 0 to 1"),
        (PREPARED, ("--input-ranges", "x=-128,128"), "has the range -128 to 128"),
    ],
)
def test_other_inputs_are_refused(tmp_path, arrays, flags, complaint):
    done = convert(tmp_path, arrays, *flags)
    assert (done.status, complaint in done.err, "preprocess gives numbers from -0.99" in done.err) == (1, True, True)
