"""Translating a whole model, with assumptions if it leaves something open."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Self

from modelbuild.base.errors import Fault, ModelError, faults_of
from modelbuild.base.frozen import frozen
from modelbuild.check.inspection.assumptions import Assumed, shapes, switches
from modelbuild.frontends.request import Request
from modelbuild.frontends.source import SourceModel
from modelbuild.frontends.translation import translate
from modelbuild.graph import Graph


@frozen
class Reading:
    """Holds the outcome of one translation: a graph or an error."""

    request: Request  # with what was assumed
    graph: Graph | None = None
    error: ModelError | None = None
    assumed: Assumed = field(default_factory=dict)

    @classmethod
    def of(cls, model: SourceModel, request: Request, assumed: Assumed) -> Self:
        request = replace(
            request,
            inputs={**request.inputs, **assumed.get("inputs", {})},
            constants={**request.constants, **assumed.get("constants", {})},
        )
        try:
            return cls(request, translate(model, request), assumed=assumed)
        except ModelError as error:
            return cls(request, error=error, assumed=assumed)

    @property
    def faults(self) -> Sequence[Fault]:
        return faults_of(self.error)


def read(model: SourceModel, request: Request, *, channels_last: bool) -> Reading:
    """Translates a model. Flags and counts are given values only if nothing else makes it readable."""
    reading = _at_some_size(model, request, {}, channels_last)
    if reading.error and (constants := switches(model, request)):
        switched = _at_some_size(model, request, {"constants": constants}, channels_last)
        return reading if switched.error else switched
    return reading


def _at_some_size(model: SourceModel, request: Request, assumed: Assumed, channels_last: bool) -> Reading:
    """Sizes are assumed only if they cause no fault of their own, so that none is blamed on the model."""
    plain = Reading.of(model, request, assumed)
    at_fault = {fault.node for fault in plain.faults} - {model.find(name) for name in request.inputs}
    unbound = [name for name in model.inputs() if name in at_fault]
    failures = []
    for inputs in shapes(model, request, unbound, channels_last=channels_last):
        reading = Reading.of(model, request, {"inputs": inputs, **assumed})
        if not reading.error:
            return reading
        failures.append(reading)
    at_any_size = set.intersection(*(set(failure.faults) for failure in failures)) if failures else set()
    return next((failure for failure in failures if failure.faults and set(failure.faults) == at_any_size), plain)
