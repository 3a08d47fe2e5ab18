"""The check's limits as a quick test, for a step that tries many graphs on the same samples."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.parallel import in_parallel
from modelbuild.check.metrics import Tolerances, measure, violations
from modelbuild.check.near_ties import Doubt, NearTies
from modelbuild.check.noise import unmasked
from modelbuild.graph import Graph

_Outputs: TypeAlias = Mapping[str, Sequence[Array]]  # on each sample


def quick_check(
    graph: Graph, samples: Sequence[Arrays], tolerances: Tolerances
) -> Callable[[_Outputs, _Outputs], bool]:
    """Makes a test of the outputs on these samples that, like the check, excuses masks and near-ties."""
    state = {value.label: np.zeros(value.dims, value.element) for value in graph.feeds if value.label in graph.state}
    feeds, limits = [state | sample for sample in samples], tolerances.limits

    @cache
    def doubts() -> list[dict[str, Doubt]]:
        """Runs the model three times on each sample, so it waits until an output needs an excuse."""
        ties = NearTies(graph, [value.label for value in graph.fetches], feeds, tolerances.tie)
        return list(in_parallel(ties.doubts, feeds))

    def is_near(name: str, got: Sequence[Array], wanted: Sequence[Array]) -> bool:
        right = list(map(unmasked, wanted))
        metrics = measure(got, right, name, channels_last=graph.metadata.channels_last, limits=limits)
        return not any(violations(metrics, limits))

    def holds(name: str, got: Sequence[Array], wanted: Sequence[Array]) -> bool:
        if is_near(name, got, wanted):
            return True
        excused = (doubt[name].excuse(*pair)[0] for doubt, *pair in zip(doubts(), got, wanted, strict=True))
        return name in doubts()[0] and is_near(name, list(excused), wanted)

    return lambda got, wanted: all(holds(name, got[name], wanted[name]) for name in wanted)
