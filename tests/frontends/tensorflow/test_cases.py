"""Graphs that TensorFlow wrote, against the outputs that it computed for them."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.graphdefs import CASES, case_arrays, read
from tests.support.graphs import assert_close, ops, run_graph

CORPUS = Path(__file__).parents[4] / "shared/corpus"


def read_case(model, **request):
    inputs, outputs = case_arrays(model.parent)
    return read(model, **{"inputs": {name: value.shape for name, value in inputs.items()}} | request, outputs=outputs)


@pytest.mark.parametrize("model", sorted(CASES.glob("*/model.pb*")), ids=lambda model: model.parent.name)
def test_a_case_gives_tensorflows_numbers(model):
    inputs, outputs = case_arrays(model.parent)
    assert_close(run_graph(read_case(model), inputs), outputs)


@pytest.mark.parametrize("name", ["learning_phase_batchnorm", "learning_phase_dropout"])
def test_training_branches_leave_nothing(name):
    graph = read(CASES / name / "model.pb")
    assert [value.label for value in graph.feeds] == ["input"]
    assert not {"ReduceMean", "RandomUniformLike", "Where"} & set(ops(graph))


@pytest.mark.parametrize("name", ["lstm_v1_loop", "keras_lstm_frozen"])
def test_the_steps_of_a_loop_share_their_weights(name):
    products = [node for node in read_case(CASES / name / "model.pb") if node.op_type == "Gemm"]
    assert len({node.operands[1] for node in products}) <= 2 < len(products)


def test_a_recurrent_policy_keeps_its_free_batch():
    folder = CORPUS / "mlagents_hallway_lstm"
    if not folder.exists():
        pytest.skip("the corpus is absent")
    inputs, outputs = case_arrays(folder)
    graph = read(folder / "model.pb", outputs=outputs, constants={"sequence_length": 1})
    assert {value.dims[0] for value in (*graph.feeds, *graph.fetches)} == {-1}
    assert_close(run_graph(graph, inputs), outputs)


def test_a_frozen_graph_is_read_without_importing_tensorflow():
    script = (
        "import sys; from tests.support.graphdefs import CASES, read; read(CASES / 'text_format/model.pbtxt');"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=CASES.parents[2]).returncode == 0
