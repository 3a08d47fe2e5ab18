"""Files for the GPU. They run on it where VK_ICD_FILENAMES names a Vulkan driver, as docs/litert.md describes."""

import os
from functools import partial

import numpy as np
import pytest

from modelbuild.base.errors import ModelError, UsageError
from modelbuild.graph.batches import bind_batch
from modelbuild.spec.precision import INT8
from modelbuild.targets.litert.spec import Options
from tests.support import unusual_graphs
from tests.support.graphs import assert_close, feeds_for
from tests.support.litert import GPU, Built, in_onnxruntime
from tests.support.litert_graphs import EXAMPLES
from tests.support.unusual_graphs import in_numpy, typed_graph


def on_gpu(built, fed):
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.gpu_options import GpuOptions
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import Options

    options = Options(hardware_accelerators=HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=True))
    model = CompiledModel.from_file(str(built.path), options=options)
    (key,), ports = model.get_signature_list(), {port.artifact_name: port for port in built.model.outputs}
    inputs = {name: model.create_input_buffer_by_name(key, name) for name in fed}
    outputs = {name: model.create_output_buffer_by_name(key, name) for name in ports}
    for name, value in fed.items():
        inputs[name].write(np.ascontiguousarray(value))
    model.run_by_name(key, inputs, outputs)
    return {
        name: outputs[name].read(int(np.prod(port.artifact_shape)), np.dtype(port.artifact_dtype).type)
        for name, port in ports.items()
    }


@pytest.mark.parametrize("processor", ["cpu", "gpu"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_it_has_no_hazard_and_gives_the_right_numbers(tmp_path, name, processor):
    if processor == "gpu" and "VK_ICD_FILENAMES" not in os.environ:
        pytest.skip("no Vulkan driver is named")
    feeds = feeds_for(bind_batch(EXAMPLES[name]()))
    wanted, built = in_onnxruntime(EXAMPLES[name](), feeds), Built(EXAMPLES[name](), tmp_path, GPU)
    assert_close(built.run(feeds, partial(on_gpu, built) if processor == "gpu" else None), wanted, 1e-4)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 12, 23])
def test_integers_are_held_as_int32_and_wrap_as_the_sources_do(tmp_path, seed):
    graph, feeds = unusual_graphs.random_integer_graph(seed)
    wanted, built = in_numpy(graph, feeds), Built(graph, tmp_path, GPU)
    assert {port.artifact_dtype for port in built.model.inputs} == {"int32"}
    np.testing.assert_array_equal(built.run(feeds)["y"], wanted["y"])


def test_an_index_never_passes_through_floats_which_may_have_16_bits(tmp_path):
    graph = typed_graph(lambda g, ids: g.Gather(np.ones((5000, 2)), g.Sub(ids, 1), axis=0), ids=np.zeros(3, np.int64))
    assert "CAST" not in Built(graph, tmp_path, GPU).operators


def test_random_numbers_are_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="RandomNormalLike 'y': LiteRT's GPU has no RandomNormalLike"):
        Built(typed_graph(lambda g, x: g.RandomNormalLike(x), x=np.zeros(2, np.float32)), tmp_path, GPU)


def test_int8_is_for_the_cpu():
    with pytest.raises(UsageError, match="int8-weights"):
        Options(INT8, "gpu")
