"""From a fused graph to a QDQ graph, by way of calibration, a lock or a range file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from modelbuild.base.errors import UsageError
from modelbuild.base.mentions import mention
from modelbuild.plan.artifact import EntryPoint
from modelbuild.plan.markers import LOCK, Marker, marked
from modelbuild.plan.model import FRONTEND_OPTIONS, Model
from modelbuild.plan.step import Files, Step, extended, publish
from modelbuild.spec.kinds import NAMES, PATH, PATHS, Kind, Unfit, by_name, choice, either, number, record, several
from modelbuild.spec.options import Option, Table, Values, pick

_PER_CHANNEL = several(number(), "a number, or one for each channel")
_PREPROCESS = record(
    mean=_PER_CHANNEL,
    scale=_PER_CHANNEL,
    channels=choice("RGB", "BGR"),
    resize=choice("stretch", "crop", "pad"),
    layout=choice("NCHW", "NHWC"),
    background=several(number(0, 255), "a level from 0 to 255, or those of red, green and blue"),
)


def _span(value: Any) -> list[float]:
    ends: list[float] = _PER_CHANNEL.accept(value)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise Unfit
    return ends


_SPAN = Kind("[min, max], the lower first", _span, _PER_CHANNEL.read, "MIN,MAX")

MODEL_OPTIONS: Table = {
    "calibration": Option(
        PATHS, "sample inputs to calibrate uint8 on: an .npz, an .npy, or a folder of those or of images"
    ),
    "calibration_method": Option(
        either(number(50, 100), choice("mse", "minmax")),
        "how ranges are chosen: by least squared error (mse, the default), minmax, or a percentile such as 99.99",
    ),
    "preprocess": Option(_PREPROCESS, "how an image file becomes an input tensor"),
    "lock": Option(PATH, "the file that stores calibration's results, to keep in version control"),
    "ranges": Option(PATH, "a MACE range file, in place of calibration and a lock"),
    "input_ranges": Option(
        by_name(_SPAN, "a dict from input names to [min, max]"),
        "the range of each input's values, which is used to quantize it and to prove integer arithmetic exact",
    ),
}
TARGET_OPTIONS: Table = {
    "float_layers": Option(NAMES, "for uint8: nodes or tensors to compute in float; * matches any")
}


def steps(model: Model, qdq: Path, target: str, emitted: Values, options: Values) -> list[Step]:
    """The steps that write `qdq`. `emitted` are the target's own options, and `options` are all of the builder's."""
    lock, ranges, calibration = (model.options[name] for name in ("lock", "ranges", "calibration"))
    if ranges and (lock or calibration):
        others = f"{mention('calibration')} and {mention('lock')}"
        raise UsageError(f"{mention('ranges')} stands in place of {others}, so give one or the other")
    measuring = [_read_lock(model)] if lock else [_calibrate(model)] if calibration else []
    statistics = measuring[0].outputs["statistics"] if measuring else None
    samples = () if lock else calibration or ()
    inputs = {"fused": model.fused, "statistics": statistics, "ranges": ranges, "calibration": samples}
    settings = _settings(model, target, emitted, options)
    return [*measuring, Step("Quantize", "quantize", inputs, {"qdq": qdq}, settings, subject=model.subject)]


def locking_steps(model: Model, entries: Sequence[EntryPoint] = ()) -> list[Step]:
    """The steps that write the model's lock, if it has one, with a trial of each entry point that is quantized.

    The last step's output is the lock, and the one before it writes that.
    """
    if not (lock := model.options["lock"]):
        return []
    if lock.suffix.lower() != ".lock" and any(folder in lock.parents for folder in model.options["calibration"] or ()):
        raise UsageError(f"the lock {lock.name} would be taken for a sample. Give it a name that ends in .lock.")
    staged = model.file(".staged.lock")
    trials = [_trial(entry) for entry in entries if entry.qdq]
    inputs: Files = {"statistics": _statistics(model), "trials": tuple(trial.output_paths[0] for trial in trials)}
    write = _lock_step(model, "write_lock", inputs, {"lock": staged}, {})
    return [_calibrate(model), *trials, write, replace(publish({staged: lock}, marked(LOCK, lock)), precious=True)]


def _trial(entry: EntryPoint) -> Step:
    model, artifact = entry.model, entry.artifact
    inputs = {"fused": model.fused, "statistics": _statistics(model), "calibration": model.options["calibration"] or ()}
    outputs = {"trial": extended(entry.quantized_stem, ".trial.json")}
    settings = _settings(model, artifact.target.name, artifact.quantized_options, artifact.options)
    return Step("Lock", "trial_for_lock", inputs, outputs, settings, subject=model.subject)


def _settings(model: Model, target: str, emitted: Values, options: Values) -> Values:
    return {
        "target": target,
        "options": emitted,
        "input_ranges": model.options["input_ranges"],
        "float_layers": options["float_layers"],
        "preprocess": model.options["preprocess"],
        "limits": {} if isinstance(options["check"], bool) else options["check"],
    }


def _read_lock(model: Model) -> Step:
    lock, calibration = model.options["lock"], model.options["calibration"]
    declared = _measuring(model) | ({} if calibration else {"method": model.options["calibration_method"]})
    inputs = {"lock": lock, "calibration": calibration or ()}
    step = _lock_step(model, "read_lock", inputs, {"statistics": model.file(".locked.statistics")}, declared)
    return replace(step, may_lack=(lock,))


def _lock_step(model: Model, stage: str, inputs: Files, outputs: Files, options: Values) -> Step:
    sources = (*model.sources, *(model.options["readers"] or ()))
    read_as = {**pick(FRONTEND_OPTIONS, model.options), "signature": model.options["signature"]}
    return Step(
        "Lock",
        stage,
        {**inputs, "sources": sources, "graph": model.graph, "fused": model.fused},
        outputs,
        {**options, "read_as": read_as},
        subject=model.subject,
        models=sources,
        listed=sources,
    )


def _statistics(model: Model) -> Path:
    return model.beside(".statistics")


def _measuring(model: Model) -> dict[str, Any]:
    return {"preprocess": model.options["preprocess"], "method": model.options["calibration_method"] or "mse"}


def _calibrate(model: Model) -> Step:
    ranges, statistics = model.beside(".ranges"), _statistics(model)
    return Step(
        "Calibrate",
        "calibrate",
        {"fused": model.fused, "calibration": model.options["calibration"] or ()},
        {"ranges": ranges, "statistics": statistics},
        _measuring(model),
        subject=model.subject,
        markers=dict.fromkeys((ranges, statistics), Marker(statistics, LOCK)),
    )
