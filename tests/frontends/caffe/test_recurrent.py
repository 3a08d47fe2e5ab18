"""LSTM and RNN against their definitions. The stored case `caffe_lstm` has Caffe's own numbers."""

import numpy as np
import pytest

from tests.support.graphs import assert_close, ops, run_graph, weights
from tests.support.sources import caffe_files, read, refusal

STEPS, STREAMS, SIZE = 4, 2, 3
CONT = np.float32([[0, 1], [1, 1], [0, 1], [1, 0]])


def net(folder, kind, feeds, tops, blobs):
    text = "".join(f'input: "{name}" input_shape {{ dim: {list(x.shape)} }} ' for name, x in feeds.items())
    ports = f"bottom: {list(feeds)} top: {tops}"
    options = f"recurrent_param {{ num_output: {SIZE} expose_hidden: {len(tops) > 1} }}"
    return caffe_files(folder, f'{text} layer {{ name: "y" type: "{kind}" {ports} {options} }}', y=blobs)


def defined(kind, feeds, blobs):
    weight, bias, static_weight, recurrence, *output = blobs
    hidden, cell, outputs = feeds["h0"][0], feeds.get("c0", [0])[0], []
    for frame, cont in zip(feeds["x"].reshape(STEPS, STREAMS, -1), feeds["cont"][..., None], strict=True):
        gates = frame @ weight.T + bias + feeds["static"] @ static_weight.T + cont * hidden @ recurrence.T
        if kind == "RNN":
            hidden = np.tanh(gates)
            outputs.append(np.tanh(hidden @ output[0].T + output[1]))
        else:
            admit, keep, emit = np.split(1 / (1 + np.exp(-gates[:, : 3 * SIZE])), 3, 1)
            cell = cont * keep * cell + admit * np.tanh(gates[:, 3 * SIZE :])
            hidden = emit * np.tanh(cell)
            outputs.append(hidden)
    return {"y": np.stack(outputs), "h": hidden[None]} | ({"c": cell[None]} if kind == "LSTM" else {})


@pytest.mark.parametrize(("kind", "is_one_sequence"), [("LSTM", False), ("LSTM", True), ("RNN", False)])
def test_a_static_input_and_exposed_states(tmp_path, kind, is_one_sequence):
    rows, states = (4 * SIZE, ["h0", "c0"]) if kind == "LSTM" else (SIZE, ["h0"])
    shapes = [(rows, 6), (rows,), (rows, 5), (rows, SIZE), *[(SIZE, SIZE), (SIZE,)] * (kind == "RNN")]
    blobs = [weights(*dims, seed=seed) for seed, dims in enumerate(shapes)]
    cont = np.float32([[0, 1], *[[1, 1]] * 3]) if is_one_sequence else CONT
    feeds = {"x": weights(STEPS, STREAMS, 2, 3), "cont": cont, "static": weights(STREAMS, 5)}
    feeds |= {name: weights(1, STREAMS, SIZE, seed=seed) for seed, name in enumerate(states)}
    wanted = defined(kind, feeds, blobs)
    sources = net(tmp_path, kind, feeds, list(wanted), blobs)
    graph = read(sources, constants={"cont": feeds.pop("cont").tolist()} if is_one_sequence else {})
    assert_close(run_graph(graph, feeds), wanted)
    assert ("LSTM" in ops(graph)) == is_one_sequence


def test_bottoms_that_do_not_fit_are_refused(tmp_path):
    feeds = {"x": weights(STEPS, STREAMS, 6), "cont": CONT}
    assert "has 2 bottoms, expected 4 or 5" in refusal(net(tmp_path, "LSTM", feeds, ["y", "h", "c"], []))
    assert "cont has shape [2, 4], expected [4, 2]" in refusal(
        net(tmp_path, "RNN", feeds | {"cont": CONT.T}, ["y"], [])
    )
