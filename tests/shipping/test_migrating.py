"""The SConstruct and the commands of docs/migrating.md."""

import shlex

import numpy as np
import pytest
from PIL import Image

from tests.support.checking import command
from tests.support.project import Project
from tests.support.snippets import face_model, snippets


def compared(folder, monkeypatch, heading):
    """Runs a section's commands, and returns what its `diff` prints as text and as JSON."""
    (sconstruct,) = snippets("migrating.md", "python")
    project = Project(folder, sconstruct)
    (folder / "models/photos").mkdir(parents=True)
    face_model(folder / "models/face.onnx")
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 8, 6, 3), np.uint8)):
        Image.fromarray(pixels).save(folder / f"models/photos/{index}.png")
    (script,) = snippets("migrating.md", "sh", heading)
    (scons, *targets), (tool, *words) = map(shlex.split, script.splitlines())
    assert (scons, tool) == ("scons", "modelbuild")
    project.build(*targets)
    monkeypatch.chdir(folder)
    return command(*words).out, command(*words, "--json").json


def worst(found, metric, pick):
    assert (set(found["numbers"]), found["samples"]) == ({"sizes", "scores", "boxes"}, 8)
    return pick(numbers[metric] for numbers in found["numbers"].values())


def test_from_mace_to_litert(tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    _, found = compared(tmp_path, monkeypatch, "From MACE to LiteRT")
    assert found["buffer_changes"] == {"output scores": []}
    assert worst(found, "max_error", max) < 1e-5


def test_from_barracuda_to_sentis(tmp_path, monkeypatch):
    text, found = compared(tmp_path, monkeypatch, "From Barracuda to Sentis")
    (shown,) = snippets("migrating.md", "text")
    assert set(shown.splitlines()) <= set(text.splitlines())
    assert worst(found, "max_error", max) < 1e-5


def test_from_nnlib_to_qnn(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime_qnn")
    _, found = compared(tmp_path, monkeypatch, "From nnlib to QNN")
    assert (found["buffer_changes"]["input image"], found["buffer_changes"]["output scores"]) == (["layout"], [])
    assert worst(found, "cosine", min) > 0.999
