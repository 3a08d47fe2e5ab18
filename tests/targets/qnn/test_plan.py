"""Options, shared steps and signatures, none of which needs onnxruntime-qnn."""

import sys
from pathlib import Path

import pytest

from modelbuild.base.errors import UsageError
from modelbuild.execution.digest_cache import DigestCache
from modelbuild.execution.interpreter import Interpreter
from modelbuild.execution.signature import Signer
from modelbuild.plan.catalog import TARGETS
from modelbuild.plan.model import Model
from modelbuild.plan.pipeline import MODEL_OPTIONS, plan_artifact, steps_of, target_options
from modelbuild.plan.step import PUBLISH
from modelbuild.spec.options import resolve
from tests.support.checking import cnn


def options_of(target="qnn", **given):
    return resolve(target_options(TARGETS[target]), given, lambda path: [path])


def steps(folder, name, target="qnn", ranges_from="calibration", **given):
    options = resolve(MODEL_OPTIONS, {ranges_from: folder / "given"}, lambda path: [path])
    model = Model(folder / "model", [cnn(folder / "model.onnx")], options, folder / "work")
    artifact = plan_artifact(TARGETS[target], folder / name, model, options_of(target, **given), folder / "work")
    return [step for step in steps_of(artifact) if step.stage != PUBLISH]


@pytest.mark.parametrize("soc", ["SM8550", "sm8550", 43, "43"])
def test_a_chip_is_named_or_numbered(soc):
    assert options_of(soc=soc)["soc"] == "SM8550"


@pytest.mark.parametrize("soc", ["SM9999", 999, 0, 21, True, ""])
def test_an_unknown_chip_is_refused_with_the_known_ones(soc):
    with pytest.raises(UsageError, match=r"soc=.*SM8350 \(30\).*SM8650 \(57\).*SC8380XP \(60\)"):
        options_of(soc=soc)


@pytest.mark.parametrize("ranges_from", ["calibration", "lock"])
def test_chips_share_every_step_before_compiling(tmp_path, ranges_from):
    one, other = (steps(tmp_path, soc, ranges_from=ranges_from, soc=soc) for soc in ("SM8550", "SM8750"))
    assert [step.name for step in one if step not in other] == ["Qnn", "Check"]
    assert "Quantize" in [step.name for step in one]


@pytest.mark.parametrize("given", [{"precision": "uint16"}, {"float_layers": ["first"]}])
def test_other_options_quantize_to_another_file(tmp_path, given):
    plans = steps(tmp_path, "a"), steps(tmp_path, "b", **given)
    one, other = (next(step.outputs for step in plan if step.name == "Quantize") for plan in plans)
    assert one != other


def test_the_providers_version_signs_only_compiling_and_its_check(tmp_path):
    def signer(version):
        Path(tmp_path, version, f"onnxruntime_qnn-{version}.dist-info").mkdir(parents=True)
        return Signer(DigestCache(None), Interpreter(sys.executable, [str(tmp_path / version), *sys.path]))

    old, new = signer("2.7.0"), signer("3.0.0")

    def changed(plan):
        return [step.name for step in plan if old.recipe(step) != new.recipe(step)]

    assert changed(steps(tmp_path, "a")) == changed(steps(tmp_path, "b", precision="uint16")) == ["Qnn", "Check"]
    assert changed(steps(tmp_path, "c", "onnx", precision="uint8")) == []
