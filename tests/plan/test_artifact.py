"""Which steps a source and a target need."""

import inspect
from importlib import import_module

import pytest

from modelbuild.base.errors import UsageError
from modelbuild.cli.flags import locate
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.model import Model
from modelbuild.plan.pipeline import MODEL_OPTIONS, plan_artifact, steps_of, target_options
from modelbuild.plan.step import PUBLISH
from modelbuild.spec.options import resolve


def plan(folder, target, source="m.onnx", **given):
    options = resolve({**MODEL_OPTIONS, **target_options(TARGETS[target])}, given, locate)
    source = source if isinstance(source, Model) else [folder / source]
    return plan_artifact(TARGETS[target], folder / "out/m", source, options, folder / "work")


def names(planned):
    return [step.name for step in steps_of(planned) if step.stage != PUBLISH]


def test_only_uint8_is_quantized_and_a_lock_spares_calibration(tmp_path):
    assert names(plan(tmp_path, "netdef", calibration="s", check=False)) == ["Frontend", "Fuse", "NetDef"]
    assert names(plan(tmp_path, "hexagon", calibration="s", check=False))[2:] == ["Calibrate", "Quantize", "Hexagon"]
    assert names(plan(tmp_path, "hexagon", calibration="s", lock="l", check=False))[2:4] == ["Lock", "Quantize"]


@pytest.mark.parametrize(
    ("name", "content", "frozen"),
    [
        ("m.onnx", b"\x08\x08\x12\x07pytorch", False),
        ("m.onnx", b"\x89HDF\r\n\x1a\n", True),
        ("m.h5", b"\x08\x08\x12", False),
        ("m.keras", b"PK\x03\x04", True),
        ("m.pt", b"PK\x03\x04", False),
        ("frozen.pb", b"\x08\x01\x12", True),
        ("frozen.pb", b"\x0a\x20", False),
        ("generated.keras", None, True),
        ("generated.onnx", None, False),
    ],
)
def test_content_decides_what_is_frozen(tmp_path, name, content, frozen):
    if content:
        (tmp_path / name).write_bytes(content)
    assert ("Freeze" in names(plan(tmp_path, "onnx", name))) == frozen


def test_ml_agents_gets_a_frontend_of_its_own(tmp_path):
    shared = Model(tmp_path / "m", [tmp_path / "m.pb"], resolve(MODEL_OPTIONS, {}, locate), tmp_path / "work")
    plain, agent = plan(tmp_path, "barracuda", shared), plan(tmp_path, "barracuda", shared, profile="ml-agents")
    assert plain.models[None] is shared
    assert agent.models[None].fused != shared.fused
    assert steps_of(agent)[0].options["keep_constants"]
    assert (plain.options["version"], agent.options["version"]) == ("3.0", "1.0")


def test_options_that_do_not_go_together(tmp_path):
    with pytest.raises(UsageError, match="fp16 weights need Barracuda 3"):
        plan(tmp_path, "barracuda", precision="fp16", version="2.0")


@pytest.mark.parametrize("target", TARGETS)
def test_each_step_fits_its_stage(tmp_path, target):
    for step in steps_of(plan(tmp_path, target, "m.keras", calibration="s", budget={"bytes": 1})):
        if step.stage != PUBLISH:
            inspect.signature(import_module(step.module).run).bind(**step.inputs, **step.outputs, **step.options)
