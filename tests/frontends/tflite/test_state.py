"""Recurrent layers, variables and control flow."""

import numpy as np
import pytest

from tests.support.graphs import assert_close, feeds_for, ops, run_graph, weights
from tests.support.sources import read, reference, refusal
from tests.support.tflite_files import Net, assert_as_litert, fed, litert, one_operator, saved, variable

TANH = {"fused_activation_function": "TANH"}
FLAG, COUNT = fed(type="BOOL"), fed(type="INT32")


def lstm_weights(seed=0, *, coupled=False, peepholes=False, projected=False, diagonal=False):
    """The weights of 4 units on 3 features."""
    random = np.random.default_rng(seed)

    def draw(count, *dims, is_gates=True):
        arrays = [random.normal(size=dims).astype(np.float32) for _ in range(count)]
        return [None, *arrays[1:]] if coupled and is_gates else arrays

    return [
        *draw(4, 4, 3),
        *(draw(4, 4) if diagonal else draw(4, 4, 2 if projected else 4)),
        *(draw(3, 4) if peepholes else [None] * 3),
        *draw(4, 4),
        *([*draw(1, 2, 4, is_gates=False), *draw(1, 2, is_gates=False)] if projected else [None] * 2),
    ]


def rnn_weights(seed=0):
    return [weights(4, 3, seed=seed), weights(4, 4, seed=seed) / 2, weights(4, seed=seed), variable(2, 4)]


def assert_streams_as_litert(path, steps=3, **options):
    """With its state fed back, the graph follows LiteRT from run to run. So does the check's reference."""
    graph, run = read(path, **options), litert(path)
    ours = reference("tflite", path, [v.label for v in graph.feeds], [v.label for v in graph.fetches])
    state = {v.label: np.zeros(v.dims, v.element) for v in graph.feeds if v.label in graph.state}
    for step in range(steps):
        feeds = feeds_for(graph, seed=step) | state
        got, wanted = run_graph(graph, feeds), run(feeds)
        assert_close({name: got[name] for name in wanted}, wanted)
        assert_close(got, ours.run(feeds))
        state = {name: got[made] for name, made in graph.state.items()}
    return graph


@pytest.mark.parametrize(
    ("form", "options", "is_one_node"),
    [
        ({}, {}, True),
        ({}, {"cell_clip": 10.0, "time_major": True}, True),
        ({}, {"cell_clip": 0.5}, False),
        ({}, {"fused_activation_function": "RELU6"}, False),
        ({"coupled": True, "peepholes": True}, {}, False),
        ({"peepholes": True, "projected": True}, {"proj_clip": 0.4}, False),
        ({"diagonal": True}, {"diagonal_recurrent_tensors": True}, False),
    ],
    ids=str,
)
def test_lstm_over_a_sequence_starts_from_zero(tmp_path, form, options, is_one_node):
    x, states = fed(5, 2, 3) if "time_major" in options else fed(2, 5, 3), (2 if "projected" in form else 4, 4)
    operands = x, *lstm_weights(**form), *(variable(2, size) for size in states)
    graph = assert_as_litert(one_operator(tmp_path, "UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, **TANH | options))
    assert ("LSTM" in ops(graph), graph.state) == (is_one_node, {})


def test_lstm_with_layer_normalization(tmp_path):
    norms = [weights(4, seed=gate) for gate in range(4)]
    operands = fed(2, 5, 3), *lstm_weights(peepholes=True), variable(2, 4), variable(2, 4), *norms
    assert_as_litert(one_operator(tmp_path, "UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, **TANH), 1e-4)


# With merged outputs and the batch first, LiteRT's LSTM looks for all but the first state in the wrong place.
@pytest.mark.parametrize(("merged", "time_major"), [(False, False), (False, True), (True, True)])
@pytest.mark.parametrize("cell", ["LSTM", "RNN"])
def test_bidirectional_layer(tmp_path, cell, merged, time_major):
    lstm = [*lstm_weights(), *lstm_weights(1), *[variable(2, 4)] * 4, *[None] * 9]
    rnn = [*rnn_weights(), *rnn_weights(1), *[None] * 3]
    operands = fed(5, 2, 3) if time_major else fed(2, 5, 3), *(lstm if cell == "LSTM" else rnn)
    options = {"merge_outputs": merged, "time_major": time_major, "gives": [fed(1)] * (2 - merged), **TANH}
    assert_as_litert(one_operator(tmp_path, f"BIDIRECTIONAL_SEQUENCE_{cell}", *operands, **options))


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("LSTM", [fed(2, 3), *lstm_weights(), variable(2, 4), variable(2, 4)], {}),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", [fed(2, 1, 3), *lstm_weights(), variable(2, 4), variable(2, 4)], {}),
        ("RNN", [fed(2, 3), *rnn_weights()], {}),
        ("SVDF", [fed(2, 3), weights(4, 3), weights(4, 5), weights(2), variable(2, 20)], {"rank": 2}),
    ],
)
def test_layer_that_takes_one_step_carries_its_state(tmp_path, name, operands, options):
    assert assert_streams_as_litert(one_operator(tmp_path, name, *operands, **TANH, **options)).state


def test_state_of_a_sequence_is_carried_on_request(tmp_path):
    path = one_operator(tmp_path, "UNIDIRECTIONAL_SEQUENCE_RNN", fed(2, 5, 3), *rnn_weights(), **TANH)
    assert_as_litert(path)
    assert_streams_as_litert(path, state={"t4": "t4_next"})


def test_batch_is_fixed_by_a_variable_tensor(tmp_path):
    operands = fed(-1, 5, 3), *lstm_weights(), variable(1, 4), variable(1, 4)
    graph = assert_as_litert(one_operator(tmp_path, "UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, **TANH))
    assert graph.feeds[0].dims == (1, 5, 3)


def with_variable(folder, initial, is_written):
    main, starter = Net(), Net()
    own, starters = (net.op("VAR_HANDLE", shared_name="total", gives=[fed(type="RESOURCE")]) for net in (main, starter))
    starter.op("ASSIGN_VARIABLE", starters, initial, gives=[])
    main.op("CALL_ONCE", init_subgraph_index=1, gives=[])
    total = main.op("ADD", main.op("READ_VARIABLE", own, gives=[fed(3)]), fed(3), gives=[fed(3)])
    if is_written:
        main.op("ASSIGN_VARIABLE", own, total, gives=[])
    main.op("MUL", main.op("READ_VARIABLE", own, gives=[fed(3)]), total)
    return saved(folder, main, starter)


def test_variable_that_is_only_read_is_a_constant(tmp_path):
    assert not assert_streams_as_litert(with_variable(tmp_path, weights(3), is_written=False)).state


def test_variable_that_is_assigned_becomes_state(tmp_path):
    assert assert_streams_as_litert(with_variable(tmp_path, [0.0] * 3, is_written=True)).state == {
        "total": "total_next"
    }
    assert "does not start from zero" in refusal(with_variable(tmp_path, weights(3), is_written=True))


def test_assignment_inside_a_branch_is_not_lost(tmp_path):
    main, branch = Net(), Net()
    main.op("IF", FLAG, fed(3), then_subgraph_index=1, else_subgraph_index=1)
    negated = branch.op("NEG", fed(3))
    branch.op(
        "ASSIGN_VARIABLE", branch.op("VAR_HANDLE", shared_name="v", gives=[fed(type="RESOURCE")]), negated, gives=[]
    )
    assert "ASSIGN_VARIABLE is not supported in" in refusal(saved(tmp_path, main, branch.giving(negated)))


def unary(name):
    (net := Net()).op(name, fed(3), gives=[fed(3)])
    return net


@pytest.mark.parametrize("flag", [False, True])
def test_branch(tmp_path, flag):
    (main := Net()).op("IF", fed(1, type="BOOL"), fed(3), then_subgraph_index=1, else_subgraph_index=2, gives=[fed(3)])
    path = saved(tmp_path, main, unary("EXP"), unary("NEG"))
    assert_as_litert(path, feeds={"t0": np.array([flag])})
    assert ops(read(path, constants={"t0": flag})) == ["Exp" if flag else "Neg"]


def test_composite_is_its_decomposition(tmp_path):
    options = {"name": "odml.any", "decomposition_subgraph_index": 2, "composite_attributes": []}
    (main := Net()).op("STABLEHLO_COMPOSITE", fed(3), gives=[fed(3)], **options)
    graph = assert_as_litert(path := saved(tmp_path, main, unary("NEG"), unary("EXP")))
    feeds = feeds_for(graph)
    assert_close(reference("tflite", path, ["t0"], ["t1"]).run(feeds), {"t1": np.exp(feeds["t0"])})
    assert "BITCAST 't1/t1'" in refusal(saved(tmp_path, main, unary("NEG"), unary("BITCAST")))
    assert "calls itself" in refusal(saved(tmp_path, main, main, main))


def loop(folder, start, step=1):
    main, condition, body = Net(), Net(), Net()
    main.op("WHILE", start, fed(3), cond_subgraph_index=1, body_subgraph_index=2, gives=[COUNT, fed(3)])
    condition.op("LESS", COUNT, 4, gives=[FLAG])
    condition.add(fed(3))
    body.giving(body.op("ADD", COUNT, step, gives=[COUNT]), body.op("SIN", fed(3), gives=[fed(3)]))
    return saved(folder, main, condition, body)


def test_loop_is_unrolled(tmp_path):
    assert ops(assert_as_litert(loop(tmp_path, 1))).count("Sin") == 3


def test_loop_of_unknown_or_endless_length_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("modelbuild.base.limits.MAX_ITERATIONS", 50)
    assert "depends on the model's inputs" in refusal(loop(tmp_path, COUNT))
    assert "past the limit of 50 iterations" in refusal(loop(tmp_path, 1, step=0))
