"""What `modelbuild ops` lists converts and passes its check, and the rest is refused by name."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.graph.examples import example
from modelbuild.graph.table import OPERATORS, RANDOM
from tests.conformance.building import Workspace
from tests.conformance.variants import every_variant
from tests.support.graphs import feeds_for

# Calibration refuses samples that give NaN, and no 8-bit input can resolve Tan near a pole.
INTO_DOMAIN = {
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Tan"), lambda x: 0.9 * np.tanh(x)),
    **dict.fromkeys(("Acosh", "Log", "Sqrt"), lambda x: 1 + np.abs(x)),
}


def samples_for(op):
    into_domain = INTO_DOMAIN.get(op, np.asarray)
    return [{name: into_domain(x) for name, x in feeds_for(example(op), 1, seed).items()} for seed in range(4)]


@pytest.fixture(scope="module", params=sorted(OPERATORS))
def op(request):
    return request.param


@pytest.fixture(scope="module")
def workspace(op, tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp(op), example(op), samples_for(op))


def test_it_has_an_example(op):
    assert example(op).fetches[0].producer.op_type == op


@every_variant
def test_it_is_converted_if_listed_and_else_refused_by_name(op, workspace, variant):
    if op in variant.listed:
        verdict = workspace.build(variant)
        assert (verdict.passed, verdict.shapes_only) == (True, op in RANDOM)
    else:
        with pytest.raises(ModelError) as refusal:
            workspace.build(variant)
        assert op in workspace.refused_operators(refusal.value), refusal.value
