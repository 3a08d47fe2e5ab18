"""Seeded random graphs convert and pass their check on every variant, or are refused by an operator's name."""

import pytest

from modelbuild.base.errors import ModelError
from tests.conformance.building import Workspace
from tests.conformance.variants import every_variant
from tests.conformance.varied_graphs import varied_graph
from tests.support.graphs import feeds_for
from tests.support.random_graphs import random_graph

GENERATORS = {
    "image": lambda seed: random_graph(seed, free_batch=seed % 2 == 1, length=6),
    "varied": lambda seed: varied_graph(seed, steps=4),
}
SEEDS = range(30)


@pytest.fixture(scope="module", params=GENERATORS)
def workspaces(request, tmp_path_factory):
    def workspace(seed):
        graph = GENERATORS[request.param](seed)
        samples = [feeds_for(graph, 1, sample) for sample in range(4)]
        return Workspace(tmp_path_factory.mktemp(f"{request.param}{seed}_"), graph, samples)

    return {seed: workspace(seed) for seed in SEEDS}


@every_variant
def test_random_graphs(workspaces, variant):
    errors = {}
    for seed, workspace in workspaces.items():
        try:
            assert workspace.build(variant).passed
        except ModelError as error:
            errors[seed] = error
    assert {seed: error for seed, error in errors.items() if not workspaces[seed].refused_operators(error)} == {}

    # Integer kernels have limits on rank and range, so a quantized variant may refuse a listed operator's rarer uses.
    listed = [seed for seed, workspace in workspaces.items() if workspace.operators <= variant.listed.keys()]
    refused = {seed: errors[seed] for seed in listed if seed in errors}
    assert len(refused) <= (len(listed) // 3 if variant.options.precision.needs_calibration else 0), refused
