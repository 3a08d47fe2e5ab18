"""From a fused graph to a QDQ graph, by way of calibration, a lock or a range file."""

from pathlib import Path

from modelbuild.plan.kinds import PATH, PATHS, choice, number, record, several
from modelbuild.plan.model import Model
from modelbuild.plan.options import Option, Options, Table
from modelbuild.plan.step import Step, publish

_PER_CHANNEL = several(number(), "a number, or one for each channel")

MODEL_OPTIONS: Table = {
    "calibration": Option(PATHS, "inputs for uint8: an .npz, an .npy, or a folder of those or of images"),
    "preprocess": Option(
        record(mean=_PER_CHANNEL, scale=_PER_CHANNEL, channels=choice("RGB", "BGR")), "how images become tensors"
    ),
    "lock": Option(PATH, "a file, kept in version control, of all that calibration measured"),
    "ranges": Option(PATH, "a MACE range file, in place of calibration"),
}
TARGET_OPTIONS: Table = {}


def steps(model: Model, qdq: Path, target: str, emitted: Options, options: Options) -> list[Step]:
    """The steps that write `qdq`. `emitted` are the target's own options, and `options` hold `TARGET_OPTIONS`."""
    lock = model.options["lock"]
    calibrating = [_calibrate(model)] if model.options["calibration"] and not lock else []
    quantize = Step(
        "Quantize",
        "quantize",
        {"fused": model.fused, "statistics": _statistics(model) if calibrating else lock},
        {"qdq": qdq},
        {"target": target, "options": emitted},
        subject=model.subject,
        may_lack=(lock,) if lock else (),
    )
    return [*calibrating, quantize]


def locking_steps(model: Model) -> list[Step]:
    """The steps that write the model's lock, if it has one. The last step's output is the lock."""
    if not model.options["lock"]:
        return []
    return [_calibrate(model), publish({_statistics(model): model.options["lock"]})]


def _statistics(model: Model) -> Path:
    return model.file(".statistics")


def _calibrate(model: Model) -> Step:
    return Step(
        "Calibrate",
        "calibrate",
        {"fused": model.fused, "calibration": model.options["calibration"] or ()},
        {"statistics": _statistics(model)},
        {"preprocess": model.options["preprocess"]},
        subject=model.subject,
    )
