import numpy as np
import pytest

from tests.support.graphs import ops, run_graph, weights
from tests.support.sources import caffe_files, case, read, refusal

INPUT = 'input: "x" input_shape { dim: [1, 2] }\n'
IN_PLACE = """
    layer { name: "shift" type: "Power" bottom: "x" top: "x" power_param { shift: 1 } }
    layer { name: "double" type: "Power" bottom: "x" top: "y" power_param { scale: 2 } }
    layer { name: "relu" type: "ReLU" bottom: "y" top: "y" }
"""
FC = 'layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 3 } }'


def test_blob_means_its_last_content_and_a_layer_its_result(tmp_path):
    sources = caffe_files(tmp_path, INPUT + IN_PLACE)
    assert [value.label for value in read(sources).fetches] == ["y"]
    got = run_graph(read(sources, outputs=["y", "double", "x@shift"]), {"x": np.float32([[-3, 1]])})
    assert {name: array.tolist() for name, array in got.items()} == {
        "y": [[0, 4]],
        "double": [[-4, 4]],
        "x@shift": [[-2, 2]],
    }


def test_phases_levels_and_stages_choose_the_layers(tmp_path):
    text = """
        state { stage: "deploy" level: 1 }
        layer { name: "feed" type: "Data" top: "x" top: "label" include { phase: TEST } data_param { source: "db" } }
        layer { name: "a" type: "TanH" bottom: "x" top: "y" include { stage: "deploy" min_level: 1 } }
        layer { name: "b" type: "ReLU" bottom: "y" top: "y" include { not_stage: "deploy" } include { phase: TRAIN } }
        layer { name: "c" type: "AbsVal" bottom: "y" top: "y" exclude { max_level: 0 } }"""
    sources = caffe_files(tmp_path, text)
    assert ops(read(sources, inputs={"x": [1, 2]})) == ["Tanh", "Abs"]
    assert "Input 'x': the model gives no shape" in refusal(sources)


@pytest.mark.parametrize(
    "retyped",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r"),
        lambda text: b"# caf\xe9 {\n" + text.replace(b"\n", b' # "}\n'),
        lambda text: text.replace(b" {", b": <").replace(b"}", b">,").replace(b'"', b"'"),
    ],
)
def test_prototxt_reads_however_it_was_typed(tmp_path, retyped):
    prototxt, caffemodel = case("caffe_priorbox")[0]
    (tmp_path / "typed").write_bytes(retyped(prototxt.read_bytes()))
    read([prototxt, caffemodel], tmp_path), read([tmp_path / "typed", caffemodel])
    assert (tmp_path / "model0.graph").read_bytes() == (tmp_path / "model1.graph").read_bytes()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('layer { name: "a"\n type "ReLU" }', "line 3"),
        ('layer { name: "a"', "ends before a }"),
        ("layer: 3", "wrong kind"),
        ("", "holds no layer"),
        ('layers { layer { name: "a" } }', "upgrade_net_proto_text"),
        ("layer {" + "a {" * 100, "nested past the limit"),
        (FC.replace("3", "3 sparsity: 1"), "InnerProduct 'fc': the attribute 'sparsity'"),
        (FC.replace("top", "quantization_param { bits: 4 } top"), "the attribute 'quantization_param'"),
    ],
)
def test_faulty_prototxt(tmp_path, text, reason):
    assert reason in refusal(caffe_files(tmp_path, INPUT + text))


def test_every_misfit_and_unknown_layer_is_named_at_once(tmp_path):
    unknown = 'layer { name: "odd" type: "Frob" bottom: "fc" top: "odd" frob_param { how: HARD } }'
    text = INPUT + FC + unknown + FC.replace('"fc"', '"second"')
    message = refusal(caffe_files(tmp_path, text, fc=[weights(2, 3), weights(3)]))
    assert "'fc': the caffemodel's weights are [2, 3] and [3], which do not fit: the prototxt implies [3, 2]" in message
    assert "Frob 'odd'" in message
    assert "'second': the caffemodel has no weights" in message
