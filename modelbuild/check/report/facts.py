"""The parts of a survey: what the page shows of a summary, a verdict and a trace, as JSON."""

from dataclasses import asdict
from typing import Any

from modelbuild.check.expected import Expected
from modelbuild.check.layers import Layers
from modelbuild.check.summary import Summary
from modelbuild.check.verdict import Verdict
from modelbuild.graph import Graph


def costs(summary: Summary) -> dict[str, Any]:
    """Returns what a budget counts, and under `memory` the parts of the planned peak, with the weights as loaded."""
    counted = summary.costs
    weights = counted.weight_bytes + sum(operation.widening_bytes for operation in summary.operations)
    tensors = counted.peak_memory - counted.weight_bytes
    return asdict(counted) | {"memory": {"weights": weights, "tensors": tensors, "peak": weights + tensors}}


def operators(summary: Summary) -> dict[str, Any]:
    by_type = {name: {"count": count, "macs": 0, "weight_bytes": 0} for name, count in summary.operators.items()}
    falls_back: dict[str, list[str]] = {}
    for operation in summary.operations:
        by_type[operation.type]["macs"] += operation.macs
        by_type[operation.type]["weight_bytes"] += operation.weight_bytes
        if operation.falls_back:
            falls_back.setdefault(operation.type, []).append(operation.name)
    estimate = summary.estimate
    return {"operators": by_type, "falls_back": falls_back, "estimate": estimate and asdict(estimate)}


def outcome(verdict: Verdict, expected: Expected, *, was_checked: bool) -> dict[str, Any]:
    """Returns the check, its status in a word, and the accuracy of the worst output."""
    status = "failed" if verdict.faults else "unchecked" if not was_checked else "weak" if verdict.weak else "passed"
    # Where the right outputs allow for what quantizing costs, the check's figures are not the artifact's accuracy.
    is_measured = expected.quantizing_errors is None
    found = [each.figures for name, each in verdict.outputs.items() if name not in verdict.not_compared]
    figures = [each for each in found if each and is_measured]
    amounts = [each for each in figures if not each.labels]
    agreements = [each.top1_agreement for each in figures if each.top1_agreement is not None]
    return {
        "status": status,
        "was_checked": was_checked,
        "check": verdict.as_json() | {"summary": verdict.summary, "faults": verdict.faults},
        "accuracy": {
            "is_measured": is_measured,
            "sqnr": min((each.sqnr for each in amounts), default=None),
            "max_error": max((each.max_error for each in amounts), default=None),
            "agreement": min(agreements, default=None),
        },
    }


def by_layer(layers: Layers, source: Graph) -> dict[str, Any]:
    """Gives each layer its `position` in the source, so that the artifacts of one model can share an axis."""
    positions = {value.label: position for position, node in enumerate(source) for value in node.results}
    entries = layers.as_json()
    return entries | {"layers": [layer | {"position": positions[layer["name"]]} for layer in entries["layers"]]}
