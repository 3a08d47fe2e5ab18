"""SavedModel folders and Keras files, frozen and read, against the models that were saved."""

import json
import os
import shutil
import sys
import zipfile

import numpy as np
import pytest

from modelbuild.base.errors import ModelError, UsageError
from modelbuild.stages import prepare
from tests.support.graphdefs import CASES, case_arrays, read
from tests.support.graphs import assert_close, run_graph, weights
from tests.support.sources import reference

tf = pytest.importorskip("tensorflow")
keras3 = pytest.importorskip("keras")
keras2 = pytest.importorskip("tf_keras")
v1 = tf.compat.v1

SAVED = CASES / "saved_model/saved_model"
FORMATS = [
    pytest.param(keras, name, id=f"{keras.__name__}-{name}")
    for keras in (keras3, keras2)
    for name in ("model.keras", "model.h5")
]

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def frozen(tmp_path):
    def run(source, name="frozen.pb", **options):
        prepare.run(source=source, frontend="tensorflow", prepared=tmp_path / name, **options)
        return tmp_path / name

    return run


def saved(keras, path, *layers, shape=(4, 3)):
    model = keras.Sequential([keras.Input(shape, name="x"), *layers])
    model.save(path)
    return model


@pytest.mark.parametrize("source", [SAVED, SAVED / "saved_model.pb"])
def test_a_saved_model_is_named_by_its_signature(source, frozen):
    inputs, outputs = case_arrays(SAVED.parent)
    assert_close(run_graph(read(frozen(source)), inputs), dict(sorted(outputs.items())))


def test_a_signature_is_chosen_and_a_wrong_one_lists_the_others(frozen, tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([2], name="x")]
    module.gain = tf.Variable(3.0)
    signatures = {
        "scale": tf.function(lambda x: {"y": x * module.gain}, input_signature=spec),
        "shift": tf.function(lambda x: {"x": x + module.gain}, input_signature=spec),
    }
    tf.saved_model.save(module, tmp_path / "saved", signatures)
    graph = read(frozen(tmp_path / "saved", signature="shift"))
    assert run_graph(graph, {"x": np.float32([1, 2])})["x_1"].tolist() == [4, 5]
    with pytest.raises(ModelError, match=r"`signature`.* to one of 'scale', 'shift'"):
        frozen(tmp_path / "saved")


def test_a_tensorflow_1_saved_model_with_a_partitioned_variable(frozen, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 6], "y")  # a node with the name of another tensor's key
        weight = v1.get_variable("w", [6, 2], partitioner=v1.fixed_size_partitioner(3), use_resource=False)
        y = x @ tf.convert_to_tensor(weight)
        session.run(v1.global_variables_initializer())
        wanted = session.run(y, {x: weights(2, 6)})
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x:0": x}, {"y": y})
    assert_close(run_graph(read(frozen(tmp_path / "saved")), {"x": weights(2, 6)}), {"y": wanted})


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: shutil.rmtree(folder / "variables"), "weights are missing"),
        (lambda folder: next(folder.glob("variables/*.data*")).write_bytes(bytes(9999)), "variables are damaged"),
        (lambda folder: (folder / "saved_model.pb").unlink(), "holds neither"),
        (lambda folder: (folder / "saved_model.pb").write_bytes(b"\x08\x01\x12\x7f"), "truncated"),
    ],
)
def test_a_damaged_saved_model_is_refused(harm, message, frozen, tmp_path):
    harm(shutil.copytree(SAVED, tmp_path / "saved"))
    with pytest.raises(ModelError, match=message):
        frozen(tmp_path / "saved")


def test_without_tensorflow_the_extra_is_named(frozen, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ModelError, match=r"pip install .*\[tensorflow\]"):
        frozen(SAVED)


@pytest.mark.parametrize(("keras", "name"), FORMATS)
def test_a_keras_file_of_any_generation_and_name_gives_its_own_numbers(keras, name, frozen, tmp_path):
    layers = keras.layers
    stack = [layers.DepthwiseConv1D(2), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = saved(keras, tmp_path / name, *stack, layers.Dense(2, activation="hard_sigmoid", name="y"))
    graph = read(frozen((tmp_path / name).rename(tmp_path / "model.bin")))
    assert_close(run_graph(graph, {"x": weights(2, 4, 3)}), {"y": np.asarray(model(weights(2, 4, 3)))})


@pytest.mark.parametrize(("keras", "name"), [(keras3, "model.keras"), (keras2, "model.h5")], ids=["keras3", "keras2"])
def test_recurrent_layers_freeze_to_the_same_bytes_each_time(keras, name, frozen, tmp_path):
    x = keras.Input((4, 3), name="x")
    model = keras.Model(x, keras.layers.GRU(2, return_sequences=True, return_state=True, name="gru")(x))
    model.save(tmp_path / name)
    assert frozen(tmp_path / name).read_bytes() == frozen(tmp_path / name, "again.pb").read_bytes()
    wanted = dict(zip(["gru", "gru_1"], map(np.asarray, model(weights(3, 4, 3))), strict=True))
    assert_close(run_graph(read(tmp_path / "frozen.pb"), {"x": weights(3, 4, 3)}), wanted)


def test_dictionaries_name_a_keras_models_tensors(frozen, tmp_path):
    right, left = keras3.Input((2,), name="right"), keras3.Input((2,), name="left")
    keras3.Model({"right": right, "left": left}, {"sum": left + right, "gap": left - right}).save(tmp_path / "m.keras")
    feeds = {"left": np.float32([[5, 7]]), "right": np.float32([[1, 2]])}
    got = run_graph(read(frozen(tmp_path / "m.keras")), feeds)
    assert {name: value.tolist() for name, value in got.items()} == {"gap": [[4, 5]], "sum": [[6, 9]]}


def test_a_stateful_layer_is_refused(frozen, tmp_path):
    x = keras3.Input(batch_shape=(1, 2, 3))
    keras3.Model(x, keras3.layers.SimpleRNN(2, stateful=True)(x)).save(tmp_path / "model.keras")
    with pytest.raises(ModelError, match="changes a variable"):
        read(frozen(tmp_path / "model.keras"))


@pytest.mark.parametrize(("keras", "name"), FORMATS)
def test_lambda_layers_are_refused_by_name(keras, name, frozen, tmp_path):
    layers = [keras.layers.Lambda(lambda x: x / 2, name=label) for label in ("halve", "again")]
    saved(keras, tmp_path / name, *layers)
    with pytest.raises(ModelError, match="Lambda 'halve', 'again': the layer holds Python code"):
        frozen(tmp_path / name)


def rewritten(archive, old, new):
    with zipfile.ZipFile(archive) as original:
        members = {name: original.read(name) for name in original.namelist()}
    config = json.dumps(json.loads(members["config.json"]))
    assert old in config
    with zipfile.ZipFile(archive, "w") as changed:
        for name, content in (members | {"config.json": config.replace(old, new)}).items():
            changed.writestr(name, content)
    return archive


def test_a_module_that_a_file_names_is_not_imported(frozen, tmp_path):
    saved(keras3, tmp_path / "model.keras", keras3.layers.ReLU(name="mine"))
    with pytest.raises(ModelError, match="ReLU 'mine': the layer is defined in the module 'my_layers'"):
        frozen(rewritten(tmp_path / "model.keras", '"keras.layers"', '"my_layers"'))


def test_an_activation_may_not_be_one_of_pythons_functions(frozen, tmp_path):
    saved(keras2, tmp_path / "model.keras", keras2.layers.Activation("tanh", name="odd"))
    function = '{"module": "builtins", "class_name": "function", "config": "len"}'
    with pytest.raises(ModelError, match="function 'odd': the layer calls 'len'"):
        frozen(rewritten(tmp_path / "model.keras", '"tanh"', function))


def test_an_operator_layer_may_call_arithmetic_only(frozen, tmp_path):
    x = keras2.Input((2,))
    keras2.Model(x, tf.math.abs(x)).save(tmp_path / "model.keras")
    assert [node.op_type for node in read(frozen(tmp_path / "model.keras"))] == ["Abs"]
    with pytest.raises(ModelError, match=r"the layer calls tf\.io\.read_file"):
        frozen(rewritten(tmp_path / "model.keras", '"math.abs"', '"io.read_file"'))


def test_keras_files_that_hold_no_model_are_refused(frozen, tmp_path):
    saved(keras3, tmp_path / "model.h5", keras3.layers.Dense(2)).save_weights(tmp_path / "only.weights.h5")
    with pytest.raises(ModelError, match="weights but no model"):
        frozen(tmp_path / "only.weights.h5")
    with pytest.raises(UsageError, match="only a SavedModel has signatures"):
        frozen(tmp_path / "model.h5", signature="serve")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "model.h5").read_bytes()[:999])
    with pytest.raises(ModelError, match="not a whole Keras model"):
        frozen(tmp_path / "cut.h5")


def test_a_tensor_is_found_by_the_name_that_keras_2_gives_it(frozen, tmp_path):
    layers = [keras2.layers.Dense(2, "softmax", name="dense_1"), keras2.layers.Dense(3)]
    saved(keras2, tmp_path / "model.h5", *layers, shape=(3,))
    name, feeds = "dense_1/Softmax:0", {"x": weights(2, 3)}
    wanted = {name: np.asarray(layers[0](feeds["x"]))}
    assert_close(run_graph(read(frozen(tmp_path / "model.h5"), outputs=[name]), feeds), wanted)
    assert_close(reference("tensorflow", tmp_path / "model.h5", ["x"], [name]).run(feeds), wanted)


@pytest.mark.parametrize("name", ["unzipped", "named.keras"])
def test_an_unzipped_keras_model_is_read_and_vetted(frozen, tmp_path, name):
    model = keras3.Sequential([keras3.Input((3,), name="x"), keras3.layers.Dense(2, name="y")])
    model.save(tmp_path / "saved", zipped=False)
    folder = (tmp_path / "saved").rename(tmp_path / name)
    (folder / "README.md").write_text("As on the Hugging Face Hub.")
    assert_close(run_graph(read(frozen(folder)), {"x": weights(2, 3)}), {"y": np.asarray(model(weights(2, 3)))})
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("keras.layers", "my_layers"))
    with pytest.raises(ModelError, match="defined in the module 'my_layers'"):
        frozen(folder)


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_quantized_keras_model_gives_its_own_numbers(frozen, tmp_path, mode):
    keras3.utils.set_random_seed(0)
    layers = keras3.layers
    lookup = layers.Embedding(9, 8) if mode == "int8" else layers.CategoryEncoding(9, "one_hot")
    stack = [lookup, layers.EinsumDense("abc,cd->abd", (5, 6), "relu"), layers.Dense(3, name="y")]
    model = keras3.Sequential([keras3.Input((5,), dtype="int32", name="x"), *stack])
    model.quantize(mode)
    model.save(tmp_path / "model.keras")
    x = np.arange(10, dtype=np.int32).reshape(2, 5) % 9
    assert_close(run_graph(read(frozen(tmp_path / "model.keras")), {"x": x}), {"y": np.asarray(model(x))})


@pytest.mark.parametrize("name", ["saved_model", "model.keras", "model.h5"])
def test_a_folders_name_need_not_be_utf_8(frozen, tmp_path, name):
    (tmp_path / "plain").mkdir()
    if name == "saved_model":
        shutil.copytree(SAVED, tmp_path / "plain" / name)
    else:
        keras = keras3 if name == "model.keras" else keras2
        saved(keras, tmp_path / "plain" / name, keras.layers.Dense(2))
    wanted = frozen(tmp_path / "plain" / name).read_bytes()
    assert frozen((tmp_path / "plain").rename(tmp_path / os.fsdecode(b"caf\xe9")) / name).read_bytes() == wanted
