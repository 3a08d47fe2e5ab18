"""Reading a deployment file."""

import pytest

from modelbuild import ModelError
from modelbuild.plan.deployment.description import File, describe
from modelbuild.plan.deployment.steps import Places, plan
from modelbuild.plan.embedding import Toolchain

DIGEST = "1234" * 16
CLEAN = f"""library_name: demo
target_abis: [arm64-v8a]
model_graph_format: file
models:
  face-v1:
    platform: onnx
    model_file_path: face.onnx
    model_sha256_checksum: {DIGEST}
    subgraphs:
      - input_tensors:
          - on
        input_shapes:
          - 1,24,32,3
        output_tensors:
          - 17
        output_shapes:
          - 1,4
    runtime: cpu+gpu
    winograd: 2
    validation_threshold: {{gpu: 0.9}}
"""


def net_of(text):
    (model,) = describe(text.encode()).models
    (net,) = model.nets
    return net


def test_keys_become_options():
    net = net_of(CLEAN)
    assert (net.target, net.sources, net.min_cosine) == ("netdef", [File("face.onnx", DIGEST)], 0.9)
    assert net.options == {"runtime": "gpu", "precision": "fp16", "obfuscate": False, "winograd": 2}
    assert [tensor.name for tensor in (*net.inputs, *net.outputs)] == ["on", "17"]
    assert net.source_order(net.inputs[0]) == [0, 3, 1, 2]


@pytest.mark.parametrize(
    ("keys", "target", "options"),
    [
        ("runtime: cpu", "netdef", {"precision": "fp32"}),
        ("runtime: cpu\n    data_type: fp16_fp32", "netdef", {"precision": "fp16"}),
        ("runtime: cpu\n    quantize: 1", "netdef", {"precision": "uint8"}),
        ("runtime: cpu\n    data_type: bf16_fp32", "netdef", {"precision": "fp16"}),
        ("runtime: dsp\n    dsp_mode: 2", "hexagon", {"dsp_mode": 0}),
        ("runtime: cpu\n    quantize: 1\n    quantize_stat: 1", "netdef", {"precision": "fp32"}),
        (
            "runtime: dsp\n    nnlib_graph_mode: 1\n    input_ranges: 0,255",
            "hexagon",
            {"dsp_mode": 1, "input_ranges": {"on": [0, 255]}},
        ),
    ],
)
def test_runtimes_and_data_types(keys, target, options):
    net = net_of(CLEAN.replace("runtime: cpu+gpu", keys))
    assert (net.target, {name: net.options[name] for name in options}) == (target, options)


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(":\n          - ", ": ").encode(),
        CLEAN.replace("1,24,32,3", "'1, 24 ,32,  3 '").encode(),
        CLEAN.replace("\n          - 1,24,32,3", " [1, 24, 32, 3]").encode(),
        CLEAN.replace("- 1,24,32,3", "- [1, 24, 32, 3]").encode(),
        CLEAN.replace("platform: onnx", "Platform: ONNX  # a comment").replace("gpu", "GPU").encode(),
        CLEAN.replace("- input_tensors", "  input_tensors").encode(),
        CLEAN.replace("- input_tensors", "default_graph:\n        input_tensors").encode(),
        CLEAN.replace("winograd: 2", "<<: {winograd: 2, obfuscate: off, quantize_range_file: }").encode(),
        CLEAN.replace("face.onnx", "${MODEL_NAME}.onnx").encode(),
    ],
)
def test_a_file_as_people_type_it_reads_like_a_clean_one(typed, monkeypatch):
    monkeypatch.setenv("MODEL_NAME", "face")
    assert describe(typed) == describe(CLEAN.encode())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("winograd: 2", "winogard: 2", r"models.face-v1.winogard: .*Did you mean 'winograd'"),
        ("winograd: 2", "winograd: 2\n    winograd: 4", "line 20: 'winograd' is given twice"),
        ("winograd: 2", "quantize_large_weights: 1", "quantize_large_weights: modelbuild cannot honour"),
        ("winograd: 2", "cl_mem_type: buffer", "cl_mem_type: modelbuild cannot honour 'buffer'"),
        ("winograd: 2", "data_type: fp16_fp16", "data_type: modelbuild cannot honour"),
        ("winograd: 2", "quantize_schema: int8", "quantize_schema: .*only MACE Micro"),
        ("cpu+gpu", "HTA", "runtime: .*closed HTA library"),
        ("winograd: 2", "check_tensors: inner", "check_shapes: .*missing"),
        ("winograd: 2", "quantize: 1", "quantize: MACE runs uint8 on the CPU"),
        ("winograd: 2", "validation_outputs_data: y.npy", "without validation_inputs_data"),
        ("cpu+gpu", "apu", "runtime: modelbuild cannot honour 'apu'"),
        ("platform: onnx", "platform: pytorch", "platform: modelbuild cannot honour"),
        ("platform: onnx", "platform: caffe", "weight_file_path: this key is missing"),
        ("1,24,32,3", "1,24,h,3", "input_shapes: '1,24,h,3' is not a list of whole numbers"),
        ("- 1,4", "- 1,4\n          - 1,2", "output_shapes: there are 2 entries for 1 tensors"),
        (DIGEST, "abc", "model_sha256_checksum: the checksum is .abc., expected 64"),
        ("face.onnx", "${UNSET_BY_ANYONE}", "UNSET_BY_ANYONE is not set"),
        ("face-v1", "../face", "must suit a file"),
        ("format: file", "format: code", r"must suit a C\+\+ namespace"),
        ("    runtime", "\truntime", "line 18: the file is not valid YAML"),
        ("name: demo", "name:\N{NO-BREAK SPACE}demo", "Line 1 has a no-break space"),
        (CLEAN, "", "must hold keys and values"),
    ],
)
def test_a_fault_names_its_key(old, new, words):
    with pytest.raises(ModelError, match=words):
        describe(CLEAN.replace(old, new).encode())


@pytest.mark.parametrize(
    ("keys", "outputs"),
    [
        ("check_tensors: '17:0'", [("17", [1, 4], "NCHW")]),
        ("check_tensors: a\n    check_shapes: [1, 2, 3, 4]", [("a", [1, 2, 3, 4], "NCHW")]),
        ("check_tensors: [a, 17]\n    check_shapes: ['2', '1,4']", [("a", [2], "NCHW"), ("17", [1, 4], "NHWC")]),
    ],
)
def test_check_tensors_take_the_outputs_place(keys, outputs):
    net = net_of(CLEAN.replace("winograd: 2", f"output_data_formats: NCHW\n    {keys}"))
    assert [(tensor.name, tensor.shape, tensor.format) for tensor in net.outputs] == outputs


def planned_with_model_at(location, folder):
    (folder / "m.yml").write_text(CLEAN.replace("face.onnx", repr(location)))
    return plan(Places(folder / "m.yml", folder, folder / "out", folder / "work", folder / "downloads"), Toolchain())


def test_a_malformed_url_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"m.yml: 'http://\[models/face.onnx' is not a URL"):
        planned_with_model_at("http://[models/face.onnx", tmp_path)


def test_a_file_whose_name_starts_with_a_tilde_is_no_home_folder(tmp_path):
    (artifact,) = planned_with_model_at("~face.onnx", tmp_path).artifacts
    assert [source.name for source in artifact.models[None].sources] == ["~face.onnx"]


def test_a_url_of_another_kind_is_refused_without_its_token(tmp_path):
    with pytest.raises(ModelError, match=r"m.yml: a URL starts with s3://, expected http:// or https://$"):
        planned_with_model_at("s3://key:s3cret@bucket/face.onnx", tmp_path)
