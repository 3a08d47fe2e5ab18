"""The simulator against what the real runtime did with the same files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import modelbuild
from modelbuild.formats.mace import format
from modelbuild.targets.netdef import loader
from modelbuild.targets.netdef.simulator import movement
from modelbuild.targets.netdef.simulator.context import KernelContext
from tests.support.graphs import feeds_for, graph_of
from tests.support.netdef import emit
from tests.support.netdef_graphs import IMAGE, conv, dense

DATA = Path(__file__).parents[2] / "data" / "netdef"
UINT8_TOLERANCES = json.loads((DATA / "uint8_tolerances.json").read_text())  # a step or two of the output

REASONS = {
    "activation_noop": "leaves its output unwritten",
    "argmax_axis0": "reads the wrong cells",
    "bare_netdef": "lacks the MultiNetDef",
    "concat_without_has_data_format": "the file declares",
    "conv_1x1_padded": "cannot pad",
    "conv_group_arg": "4 channels, expected the filter's 2",
    "data_size_in_bytes": "432 elements",
    "declared_shape_not_checked": "the file declares",
    "duplicate_net_arg": "repeated",
    "eltwise_rank4_with_rank2": "leading axes",
    "eltwise_two_sided_broadcast_formatted": "only one operand broadcasts",
    "float_arg_stored_as_int": "wrong field",
    "int32_const_as_first_input": "must be float",
    "matmul_one_column_bias": "bias by row",
    "missing_runtime_type": "runtime_type is missing",
    "missing_strides": "'strides' is missing",
    "ops_not_topologically_sorted": "nothing before it computes",
    "output_also_consumed": "may overwrite",
    "output_is_early_reshape": "may overwrite",
    "q_conv_activation_arg_ignored": "ignores RELU",
    "q_dynamic_range_into_fc": "the bias scale is",
    "q_multiplier_not_below_one": "must be below 1",
    "q_reshape": "no such kernel",
    "rank4_const_in_unformatted_eltwise": "needs a data_format",
    "stride_with_dilation": "cannot both exceed 1",
    "truncated_data_file": "outside the weight file",
    "weightless_net_with_padded_data_file": "empty weight file",
}


def run(folder):
    with np.load(folder / "inputs.npz") as inputs:
        return modelbuild.run(folder / "model.pb", dict(inputs), raw=True)


def rewritten(source, folder, change, version="1.1"):
    """A copy of a model, after `change` has edited its net."""
    net = format.read(source.read_bytes()).nets[0]
    change(net)
    shutil.copyfile(source.with_suffix(".data"), folder / "changed.data")
    (folder / "changed.pb").write_bytes(format.write(net, version))
    return folder / "changed.pb"


def for_gpu(net):
    del net.arg[:]
    format.add_arguments(net, {"runtime_type": format.Runtime.GPU, "opencl_mem_type": format.MemoryType.GPU_IMAGE})


@pytest.mark.parametrize("name", sorted(folder.name for folder in (DATA / "accepted").iterdir()))
def test_it_computes_what_mace_computed(name):
    got = run(DATA / "accepted" / name)
    with np.load(DATA / "accepted" / name / "outputs.npz") as outputs:
        for output, wanted in outputs.items():
            assert got[output].shape == wanted.shape
            np.testing.assert_allclose(got[output], wanted, rtol=1e-4, atol=UINT8_TOLERANCES.get(name, 1e-4))


@pytest.mark.parametrize("name", REASONS)
def test_it_refuses_what_mace_aborts_on_or_gets_wrong(name):
    with pytest.raises(modelbuild.ModelError, match=REASONS[name]):
        run(DATA / "rejected" / name)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda g, x: conv(g, x, 12, group=6), "depthwise multiplier is"),
        (lambda g, x: conv(g, x, 6, group=6, strides=(2, 1)), "one stride"),
        (lambda g, x: g.HardSigmoid(conv(g, x), alpha=0.2, beta=0.5), "lacks the activation HARDSIGMOID"),
        (lambda g, x: g.Pad(conv(g, x), pads=(0, 1, 0, 0, 0, 0, 0, 0)), "height and width only"),
        (lambda g, x: g.Add(conv(g, x), np.arange(3.0)), "cannot broadcast"),
        (lambda g, x: g.ReduceSum(conv(g, x, 3), axes=[1]), "pads the channels"),
        (lambda g, x: g.MaxPool(x, kernel_shape=(2, 2), dilations=(2, 2)), "cannot dilate"),
    ],
)
def test_a_cpu_file_relabelled_for_the_gpu_is_held_to_the_gpu_s_limits(tmp_path, body, reason):
    graph = graph_of(body, x=IMAGE)
    feeds = {"x": feeds_for(graph)["x"].transpose(0, 2, 3, 1)}
    path = rewritten(emit(graph, tmp_path).path, tmp_path, for_gpu)
    with pytest.raises(modelbuild.ModelError, match=reason):
        modelbuild.run(path, feeds, raw=True)


def test_a_bare_net_is_held_to_the_limits_of_1_0(tmp_path):
    def bare(net):
        net.ClearField("name")
        net.ClearField("data_size")

    emitted = emit(graph_of(lambda g, x: g.DepthToSpace(x, blocksize=2, mode="CRD"), x=(1, 8, 2, 2)), tmp_path)
    with pytest.raises(modelbuild.ModelError, match=r"MACE 1\.0 lacks"):
        loader.load(rewritten(emitted.path, tmp_path, bare, "1.0"))


def test_a_reshape_of_1_0_ignores_has_data_format():
    def reshaped(version):
        op = KernelContext(format.NetDef().op.add(), {"has_data_format": 1}, version)
        return movement.reshape(op, np.zeros(24), np.array([1, 2, 3, 4])).shape

    assert (reshaped("1.0"), reshaped("1.1")) == ((1, 2, 3, 4), (1, 4, 2, 3))


def test_operations_count_work_and_tell_what_leaves_the_gpu(tmp_path):
    graph = graph_of(lambda g, x: dense(g, g.CumSum(conv(g, x), axis=1), 7), x=IMAGE)
    operations = {each.type: each for each in emit(graph, tmp_path, runtime="gpu").program.operations()}
    assert operations["Conv2D"].macs == (2 * 4 * 5 * 3) * (6 * 3 * 3)
    assert operations["Conv2D"].weight_bytes == 4 * (4 * 6 * 3 * 3 + 4)
    assert operations["MatMul"].macs == (2 * 4 * 5 * 7) * 3
    assert (operations["Conv2D"].falls_back, operations["Cumsum"].falls_back) == (False, True)


def test_a_damaged_graph_file_runs_or_is_refused_with_a_message(tmp_path):
    folder = DATA / "accepted" / "q_small_classifier"
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    whole, random, refused = (folder / "model.pb").read_bytes(), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] = random.integers(128)
        (tmp_path / "model.pb").write_bytes(damaged)
        try:
            run(tmp_path)
        except modelbuild.ModelError:
            refused += 1
    assert refused > 100
