"""Trying a quantized model on the samples, and returning its most sensitive layers to float until it is accurate.

What is measured here differs between CPUs, so a lock records the outcome.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, TypeAlias

import numpy as np

from modelbuild.base import progress
from modelbuild.base.arrays import Array, Arrays
from modelbuild.graph import Graph, Node
from modelbuild.lowering.quantization_config import QuantizationConfig
from modelbuild.quantize.fallback.transformers import is_layer
from modelbuild.quantize.placement import name_of
from modelbuild.quantize.qdq import QdqBuilder
from modelbuild.quantize.running import Runner

Outputs: TypeAlias = Mapping[str, Sequence[Array]]  # on each sample

_SWITCH = "quantize "  # starts the name of a switch, which ends in that of its layer
_DOUBT = 32  # how far an estimate may understate the noise, which in a detector's scores is heavy-tailed
_LAYERS_CUBED = 343  # for each factor of doubt: text detectors of 62 layers have had 300 times the estimated noise
_RANKING_RUNS = 128  # shared among the layers, and made on the samples with the most noise


class SwitchedBuilder(QdqBuilder):
    """Gives each layer a boolean input, which chooses between its quantized result and its exact one."""

    def __init__(self, graph: Graph, config: QuantizationConfig, uint8: Set[Node], *others: Any) -> None:
        layers = [node for node in graph if node in uint8 and is_layer(node)]
        super().__init__(graph, config, set(layers), *others)
        names = dict.fromkeys(map(name_of, layers))
        self._switches = {name: self._g.input(_SWITCH + name, (), bool) for name in names}

    def _add_uint8(self, node: Node) -> None:
        choices = []
        for add in (super()._add_uint8, self._add_float):
            add(node)
            choices.append(self._floats[node.result])
            choices[-1].name = self._g.graph.fresh_name("choice")
        self._quantized.pop(node.result, None)
        self._define(node.result, self._g.Where(self._switches[name_of(node)], *choices))


class AccuracyControl:
    """Compares quantized graphs with the float `graph`. `holds` tells whether outputs are near enough to its own."""

    def __init__(self, graph: Graph, samples: Sequence[Arrays], holds: Callable[[Outputs, Outputs], bool]) -> None:
        self._samples, self._holds = samples, holds
        self._wanted = outputs_of(Runner(graph), samples)

    def is_accurate(self, qdq: Graph) -> bool:
        return self._holds(outputs_of(Runner(qdq), self._samples), self._wanted)

    def noise(self, qdq: Graph) -> float:
        return noise_of(outputs_of(Runner(qdq), self._samples), self._wanted)

    def float_layers(self, switched: Graph, quantized: Callable[[Sequence[str]], Graph]) -> list[str]:
        """Returns the fewest of the most sensitive layers that must be in float, or none if no layer would be left.

        `switched` comes from `SwitchedBuilder`, and `quantized` makes the QDQ graph with some layers in float.
        """
        ranked, count = self._ranked(switched)
        while count < len(ranked) and not self.is_accurate(quantized(ranked[:count])):
            count += 1 + count // 4
        return ranked[:count] if count < len(ranked) else []

    def _ranked(self, switched: Graph) -> tuple[list[str], int]:
        """Orders the layers by the noise that each causes alone, and estimates how many must be in float."""
        runner = Runner(switched)
        names = [value.label.removeprefix(_SWITCH) for value in switched.feeds if value.label.startswith(_SWITCH)]

        def outputs(on: Sequence[str], samples: Sequence[Arrays]) -> Outputs:
            switches = {_SWITCH + name: np.array(False) for name in names} | {_SWITCH + n: np.array(True) for n in on}
            return outputs_of(runner, [sample | switches for sample in samples])

        def holds(count: int) -> bool:
            return self._holds(outputs(ranked[count:], self._samples), self._wanted)

        worst = sorted(self._samples, key=lambda sample: -noise_of(outputs(names, [sample]), outputs([], [sample])))
        few = worst[: math.ceil(_RANKING_RUNS / max(len(names), 1))]
        exact, tried = outputs([], few), progress.track(names, "ranking layers by their noise", "layers")
        noise = {name: noise_of(outputs([name], few), exact) for name in tried}
        ranked = sorted(names, key=lambda name: -noise[name])
        return ranked, bisect_left(range(len(ranked)), True, lo=1, key=holds)


def may_miss(limits: Mapping[str, float], graph: Graph, expected_noise: float) -> bool:
    """Tells whether an estimate of the noise, relative to the outputs' power, comes near enough to the limits."""
    allowed = [2 * (1 - limits["min_cosine"]), 10 ** (-limits.get("min_sqnr", 0) / 10), limits.get("max_error", 1) ** 2]
    # The estimate takes all errors to be independent, and so falls further short with every layer.
    doubt = max(_DOUBT, sum(map(is_layer, graph)) ** 3 / _LAYERS_CUBED)
    return "min_top1_agreement" in limits or expected_noise * doubt > min(allowed)


def with_margin(limits: Mapping[str, float]) -> dict[str, float]:
    """Tightens the check's limits by a decibel, since the runtime rounds otherwise and the app has other inputs."""
    tightened: dict[str, Callable[[float], float]] = {
        "min_cosine": lambda cosine: 1 - 0.8 * (1 - cosine),
        "min_sqnr": lambda decibels: decibels + 1,
        "max_error": lambda error: 0.9 * error,
    }
    return {name: tightened.get(name, float)(limit) for name, limit in limits.items()}


def outputs_of(runner: Runner, samples: Sequence[Arrays]) -> Outputs:
    outputs: dict[str, list[Array]] = {}
    for results in runner.map(lambda sample: list(runner.run(sample)), samples):
        for value, tensor in results:
            outputs.setdefault(value.label, []).append(tensor)
    return outputs


def noise_of(got: Outputs, wanted: Outputs) -> float:
    """Adds up each output's squared error relative to its power, or for integers the share that differs."""
    noise = 0.0
    for name, tensors in got.items():
        ours, theirs = np.array(tensors), np.array(wanted[name])
        if theirs.dtype.kind != "f":
            noise += float(np.mean(ours != theirs))
            continue
        counts = np.isfinite(ours) & np.isfinite(theirs)
        ours, theirs = ours[counts].astype(np.float64), theirs[counts].astype(np.float64)
        noise += float(np.square(ours - theirs).sum() / (np.square(theirs).sum() or 1))
    return noise
