"""`modelbuild diff` where two artifacts hold their tensors differently."""

import numpy as np

from modelbuild.runtime.manifest import manifest_path
from tests.support.checking import command, convert, samples, source


def test_it_names_another_type_and_still_compares(tmp_path):
    text = "(float[1,4] x) => (int64[1,1] label, float[1,4] x) { label = ArgMax<axis=1>(x) }"
    model = source(tmp_path / "m.onnx", text)
    words = "diff", convert(model, "--no-check", to="netdef"), convert(model, "--no-check")
    found = command(*words, "--json").json
    assert found["buffer_changes"]["output label"] == ["type"]
    assert [numbers["max_error"] for numbers in found["numbers"].values()] == [0, 0]
    assert "Both ran on 2 random inputs. Give --samples" in command(*words).out


def test_without_a_manifest_axes_of_size_one_do_not_count(tmp_path):
    texts = "(float[1,3] x) => (float[3] y) { y = Squeeze(x) }", "(float[1,3] x) => (float[1,3] y) { y = Abs(x) }"
    old, new = (convert(source(tmp_path / f"m{n}.onnx", text), "--no-check") for n, text in enumerate(texts))
    manifest_path(old).unlink()
    assert command("diff", old, new, "--json").json["numbers"]["y"]["compared"] == 6
    assert "A manifest is missing" in command("diff", old, new).out


def test_an_output_whose_length_differs_on_some_samples_is_named(tmp_path):
    text = "(float[1,4] x) => (int64[2,M] found) { large = Greater(x, limit) found = NonZero(large) }"
    old, new = (convert(source(tmp_path / f"m{n}.onnx", text, limit=np.float32(n)), "--no-check") for n in (0, 1))
    inputs = samples(tmp_path / "in.npz", x=np.float32([[2, 2, 0, 0], [2, 2, 2, 0.5]]))
    printed = command("diff", old, new, "--samples", inputs).out
    assert "the output 'found', whose shapes differ on 1 of 2 runs, such as [2, 4] and [2, 3]." in printed


def test_state_that_only_the_old_one_declares_is_fed_to_both(tmp_path):
    model = source(tmp_path / "m.onnx", "(float[1,4] x, float[1,4] h) => (float[1,4] next) { next = Add(x, h) }")
    old, new = convert(model, "--no-check", "--state", "h=next", name="old"), convert(model, "--no-check")
    assert command("diff", old, new, "--json").json["numbers"]["next"]["max_error"] == 0
