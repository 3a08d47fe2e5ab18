import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import modelbuild
from modelbuild.base.errors import ModelError
from modelbuild.runtime.program import TensorInfo
from modelbuild.targets.barracuda.loader import load
from modelbuild.targets.barracuda.model import Activation, Layer, Type
from tests.support.barracuda import ACCEPTED, VECTORS, datasets, file_of, worker_of

SHIPPED = Path(__file__).parents[4] / "shared" / "vectors" / "barracuda" / "third_party"
REASONS = {
    "broadcast_mismatch": "do not fit inputs",
    "deconv_asymmetric_pad": "equal opposite pads",
    "dense_weights_as_inputs": "has no datasets",
    "dense_without_bias": "1 datasets",
    "depthwise_multiplier": "kernel has shape",
    "duplicate_layer_name": "already taken",
    "duplicate_metadata_key": "repeats a key",
    "gather_negative_axis": "axis -1",
    "grouped_conv": "channels",
    "layers_not_sorted": "nothing before it makes",
    "missing_output": "no layer makes",
    "offsets_in_bytes": "outside the file",
    "pad4_then_concat": "misjudge",
    "softsign": "does not implement",
    "string_length_in_bytes": "damaged",
    "transpose_empty_pool": "does not cover",
    "truncated_weights": "truncated",
    "v16_body_labelled_20": "damaged",
    "version_17": "version is 17",
}


def at_step(path, step):
    with np.load(path) as arrays:
        return {key.partition("@")[0]: arrays[key] for key in arrays if key.partition("@")[2] in ("", str(step))}


def assert_reproduces(folder, facts):
    worker, carried = load(folder / "model.nn"), {}
    for step in range(facts.get("steps", 1)):
        got = worker.trace(carried | at_step(folder / "inputs.npz", step))
        for name, wanted in at_step(folder / "outputs.npz", step).items():
            np.testing.assert_allclose(got[name], wanted, **facts["tolerance"], err_msg=name, strict=True)
        carried = {memory.input: got[memory.output] for memory in worker.model.memories}


@pytest.mark.parametrize("name", ACCEPTED)
def test_it_gives_what_barracuda_gave(name):
    assert_reproduces(VECTORS / "accepted" / name, ACCEPTED[name])


@pytest.mark.parametrize("name", REASONS)
def test_it_refuses_what_barracuda_refused(name):
    folder = VECTORS / "rejected" / name
    with pytest.raises(ModelError, match=REASONS[name]):
        modelbuild.run(folder / "model.nn", at_step(folder / "inputs.npz", 0), raw=True)


@pytest.mark.skipif(not SHIPPED.exists(), reason="ML-Agents' own files are not at hand")
def test_it_runs_and_describes_the_files_that_ml_agents_shipped():
    for name, facts in json.loads((SHIPPED / "index.json").read_text())["cases"].items():
        assert_reproduces(SHIPPED / name, facts)
        assert [tensor.name for tensor in load(SHIPPED / name / "model.nn").outputs] == facts["outputs"]


def test_it_describes_shapes_and_costs():
    kernel = datasets(np.ones((3, 3, 2, 4)), np.ones((1, 1, 1, 4)))
    worker = worker_of(
        file_of(
            Layer("conv", Type.Conv2D, ["x"], kernel, pad=[0] * 4, stride=[1, 1]),
            Layer("y", Type.Activation, ["conv"], activation=Activation.Relu),
            x=(-1, 6, 7, 2),
        )
    )
    assert (worker.inputs, worker.outputs) == ([TensorInfo("x", (-1, 6, 7, 2))], [TensorInfo("y", (-1, 4, 5, 4))])
    costs = [(operation.type, operation.macs, operation.weight_bytes) for operation in worker.operations()]
    assert costs == [("Conv2D", 4 * 5 * 72, 4 * 76), ("Relu", 0, 0)]


def test_a_memory_left_out_is_zeros():
    worker = load(VECTORS / "accepted" / "memory_accumulator_3_steps_v16" / "model.nn")
    feeds = {tensor.name: np.ones(np.abs(tensor.shape)) for tensor in worker.inputs}
    zeros = {read.name: np.zeros(read.shape) for read, _ in worker.memories}
    np.testing.assert_equal(worker.run(feeds), worker.run(feeds | zeros))


@pytest.mark.parametrize(("feeds", "message"), [({}, "no value was given"), ({"z": 1}, "no input is called 'z'")])
def test_wrong_feeds_are_named(feeds, message):
    with pytest.raises(ModelError, match=message):
        worker_of(file_of(Layer("y", Type.Nop, ["x"]))).run(feeds)


def test_a_huge_result_is_refused_before_it_is_made():
    with pytest.raises(ModelError, match="too large to simulate"):
        worker_of(file_of(Layer("y", Type.Tile, ["x"], pool=[1, 2**20, 2**20, 1]))).operations()


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_sizing_rules_agree_with_the_kernels(name, monkeypatch):
    shapes = []
    for most_computed in (2**62, 1):
        monkeypatch.setattr("modelbuild.targets.barracuda.simulator.sizing._MOST_COMPUTED", most_computed)
        shapes.append(load(VECTORS / "accepted" / name / "model.nn").shapes)
    assert shapes[0] == shapes[1]


def test_describing_a_file_takes_no_memory_for_its_tensors():
    kernel = datasets(np.ones((3, 3, 2, 2)), np.ones((1, 1, 1, 2)))
    content = file_of(
        Layer("conv", Type.Conv2D, ["x"], kernel, Activation.Relu, pad=[1] * 4, stride=[1, 1]),
        Layer("sum", Type.Add, ["conv", "x"]),
        Layer("turned", Type.Transpose, ["sum"], pool=[0, 2, 1, 3]),
        Layer("y", Type.Flatten, ["turned"]),
        x=(1, 2**22, 7, 2),
    )
    tracemalloc.start()
    outputs = worker_of(content).outputs
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert outputs == [TensorInfo("y", (1, 1, 1, 14 * 2**22))]
    assert peak < 2**20


def test_an_index_out_of_range_is_refused():
    gather = Layer("y", Type.Gather, ["x"], datasets([[[[2]]]]), axis=3)
    with pytest.raises(ModelError, match="expected 0 to 1"):
        worker_of(file_of(gather)).run({"x": np.zeros((1, 6, 7, 2))})
