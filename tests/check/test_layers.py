import shutil

import numpy as np
import pytest
import yaml

import modelbuild
from modelbuild.formats.mace import format as netdef
from tests.support.checking import cnn, command, convert, samples, source
from tests.support.graphs import weights

IMAGE = weights(1, 4, 8, 8)
UINT8 = [("netdef", "--precision", "uint8"), ("onnx", "--precision", "uint8"), ("hexagon",)]
FLOAT = [("netdef",), ("netdef", "--obfuscate"), ("netdef", "--runtime", "gpu"), ("barracuda",), ("onnx",)]


@pytest.fixture
def calibration(tmp_path):
    return "--calibration", samples(tmp_path / "c.npz", image=weights(6, 4, 8, 8))


@pytest.fixture
def model(tmp_path):
    uneven = weights(4, 4, 3, 3) * np.float32([0.3, 0.01, 0.1, 0.03]).reshape(4, 1, 1, 1)  # equalisation rescales it
    return cnn(tmp_path / "m.onnx", w1=uneven)


@pytest.mark.parametrize("target", FLOAT + UINT8, ids=" ".join)
def test_a_right_artifact_has_no_bad_layer(model, calibration, target):
    artifact = convert(model, "--no-check", *calibration, *target[1:], to=target[0])
    done = command("check", artifact, model, "--layers", "--json", *calibration)
    assert {"first", "second", "scores"} <= {layer["name"] for layer in done.json["by_layer"]["layers"]}
    assert (done.json["by_layer"]["first_bad"], done.err) == (None, "")


@pytest.mark.parametrize("target", FLOAT, ids=" ".join)
def test_the_first_bad_layer_is_the_one_that_differs(tmp_path, target):
    artifact = convert(cnn(tmp_path / "m.onnx", w2=weights(8, 4, 3, 3)), "--no-check", *target[1:], to=target[0])
    found = command("check", artifact, cnn(tmp_path / "right.onnx"), "--layers", "--json").json
    assert found["by_layer"]["first_bad"] in ("c2", "second")


@pytest.mark.parametrize("target", UINT8[::2], ids=" ".join)
def test_a_damaged_uint8_filter_is_found(model, calibration, target):
    artifact = convert(model, "--no-check", *calibration, *target[1:], to=target[0])
    (second,) = (t for t in netdef.read(artifact.read_bytes()).nets[0].tensors if t.data_size == 8 * 4 * 3 * 3)
    with artifact.with_suffix(".data").open("r+b") as file:
        file.seek(second.offset)
        file.write(bytes(range(1, 145)))
    done = command("check", artifact, model, "--layers", "--json", *calibration)
    assert done.json["by_layer"]["first_bad"] in ("c2", "second")
    assert "these options give another artifact" in done.err


def test_a_layer_goes_by_the_operator_that_computes_it_and_not_by_a_quantizer_after_it(tmp_path, calibration):
    text = "(float[1,4,8,8] image) => (float[1,4,7,7] y) { c = Conv(image, w) y = MaxPool<kernel_shape=[2,2]>(c) }"
    model = source(tmp_path / "m.onnx", text, w=weights(4, 4, 1, 1))
    artifact = convert(model, *calibration, to="hexagon")
    last = command("check", artifact, model, "--layers", "--json", *calibration).json["by_layer"]["layers"][-1]
    assert (last["name"], last["operator"]) == ("y", "QuantizedMaxPool_8")


def test_the_table_names_the_first_bad_layer_and_the_noisiest(tmp_path):
    artifact = convert(cnn(tmp_path / "m.onnx", w2=weights(8, 4, 3, 3) / 5), to="netdef")
    done = command("check", artifact, cnn(tmp_path / "right.onnx"), "--layers")
    assert done.status == 1
    assert "The first bad layer is 'second' (Conv2D)" in done.out
    assert done.out.split("noisiest layers")[1].splitlines()[1].startswith("second")


@pytest.mark.parametrize("target", [("netdef",), *UINT8[::2]], ids=" ".join)
def test_maces_cuts_run_and_are_listed_in_outputs_yml(tmp_path, calibration, target):
    artifact = convert(cnn(tmp_path / "m.onnx"), "--no-check", *calibration, *target[1:], to=target[0])
    cuts = tmp_path / "cuts"
    count = command("check", artifact, "--cuts", cuts, "--json").json["cuts"]
    subgraphs = yaml.safe_load((cuts / "outputs.yml").read_text())["subgraphs"]
    assert len(subgraphs) == count >= 5
    assert subgraphs[0]["output_shapes"] == ["1,8,8,4"]
    assert (subgraphs[0]["output_data_formats"], subgraphs[0]["output_data_types"]) == (["NHWC"], ["float32"])
    for entry in subgraphs:
        cut = cuts / entry["model_file_path"]
        shutil.copy(cuts / "m.data", cut.with_suffix(".data"))
        results = modelbuild.run(cut, {"image": IMAGE.transpose(0, 2, 3, 1)}, raw=True)
        assert list(results) == entry["output_tensors"]
        assert [",".join(map(str, result.shape)) for result in results.values()] == entry["output_shapes"]


@pytest.mark.parametrize("target", ["onnx", "barracuda"])
def test_cuts_stay_in_their_folder_and_apart_whatever_the_names(tmp_path, target):
    text = '(float[1,4] x) => (float[1,4] y) { "../A" = Exp(x) "../a" = Sin("../A") y = Cos("../a") }'
    artifact = convert(source(tmp_path / "m.onnx", text), to=target)
    assert command("check", artifact, "--cuts", tmp_path / "cuts").status == 0
    cuts = sorted((tmp_path / "cuts").glob("[!.]*"))
    assert [cut.stem for cut in cuts] == ["___A", "___a_", "y"]
    ((_, result),) = modelbuild.run(cuts[1], {"x": np.zeros((1, 4))}, raw=True).items()
    np.testing.assert_allclose(result, np.sin(1), rtol=1e-6)


def test_wrong_calls(tmp_path):
    artifact = convert(cnn(tmp_path / "m.onnx"))
    assert command("check", artifact).status == 2
    assert command("check", artifact, "--cuts", artifact).status == 2
    assert command("check", artifact, tmp_path / "absent.onnx").status == 2
    assert command("check", artifact, tmp_path / "m.onnx", "--limit", "max_eror=1").status == 2
