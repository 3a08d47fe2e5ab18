"""What the check costs grows no faster than its job."""

import tracemalloc

import numpy as np
import pytest

import modelbuild
from modelbuild.runtime.detection import files_of
from tests.support.checking import command, convert, samples, source
from tests.support.graphs import weights

RELU = "(float[1,16384] x) => (float[1,16384] y) { y = Relu(x) }"


def peak_memory(*words):
    tracemalloc.start()
    try:
        assert command(*words).status == 0
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("verb", ["check", "diff"])
def test_memory_does_not_grow_with_the_samples(tmp_path, verb):
    model = source(tmp_path / "m.onnx", RELU)
    artifact = convert(model, to="netdef")
    files = [samples(tmp_path / f"{count}.npz", x=weights(count, 16384)) for count in (16, 160)]
    few, many = (peak_memory(verb, artifact, model if verb == "check" else artifact, "--samples", f) for f in files)
    assert many < 1.5 * few


def test_an_oversized_tensor_is_refused_before_the_reference_runs(tmp_path):
    model = source(tmp_path / "m.onnx", RELU.replace("1,16384", "1,1,16384,16385"))
    done = command("convert", model, "--to", "onnx", "-o", tmp_path / "out")
    assert (done.status, "'x' of [1, 1, 16384, 16385] is past the check's limit" in done.err) == (1, True)


@pytest.mark.parametrize(
    "target", [("onnx",), ("barracuda",), ("netdef",), ("netdef", "--precision", "uint8"), ("hexagon",)], ids=" ".join
)
def test_the_cuts_of_a_deep_model_are_few_and_show_every_layer(tmp_path, monkeypatch, target):
    monkeypatch.setattr("modelbuild.check.cuts._LEAST_ROOM", 0)
    layers = " ".join(f"t{i + 1} = Conv<pads=[1,1,1,1]>(t{i}, w{i})" for i in range(30))
    text = f"(float[1,4,4,4] t0) => (float[1,4,4,4] t30) {{ {layers} }}"
    model = source(tmp_path / "m.onnx", text, **{f"w{i}": weights(4, 4, 3, 3) / 5 for i in range(30)})
    calibration = "--calibration", samples(tmp_path / "c.npz", t0=weights(4, 4, 4, 4))
    artifact = convert(model, "--no-check", *calibration, *target[1:], to=target[0])
    assert command("check", artifact, "--cuts", tmp_path / "cuts").status == 0
    written = sum(path.stat().st_size for path in (tmp_path / "cuts").iterdir())
    assert written < 5 * sum(path.stat().st_size for path in files_of(artifact))
    feeds, shown = {"t0": weights(1, 4, 4, 4)}, []
    for cut in (tmp_path / "cuts").glob(f"*{artifact.suffix}"):
        for data in files_of(artifact)[1:]:
            cut.with_suffix(".data").write_bytes(data.read_bytes())
        shown += modelbuild.run(cut, feeds, raw=True).values()
    (whole,) = modelbuild.run(artifact, feeds, raw=True).values()
    assert len(shown) >= 30
    assert any(np.array_equal(result, whole) for result in shown)
