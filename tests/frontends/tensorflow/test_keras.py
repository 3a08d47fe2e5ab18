"""Keras files that name more than layers, and preprocessing layers, against the models that were saved."""

import numpy as np
import pytest

from modelbuild.base.errors import ModelError
from modelbuild.stages import prepare
from tests.support.graphdefs import read
from tests.support.graphs import assert_close, run_graph, weights

tf = pytest.importorskip("tensorflow")
keras3 = pytest.importorskip("keras")
keras2 = pytest.importorskip("tf_keras")

ROWS, IDS = weights(2, 5), np.int64([[5, 0, 2, 5], [1, 3, 4, 2]])

pytestmark = pytest.mark.filterwarnings("ignore")


def model_of(keras, layer, x):
    fed = keras.Input(x.shape[1:], dtype=x.dtype.name, name="x")
    return keras.Model(fed, layer(fed))


def converted(path):
    prepare.run(source=path, frontend="tensorflow", prepared=path.with_name("frozen.pb"))
    return read(path.with_name("frozen.pb"))


def assert_agrees(path, model, x, **options):
    model.save(path, **options)
    (got,) = run_graph(converted(path), {"x": x}).values()
    assert_close({"y": got}, {"y": np.asarray(model(x, training=False))})


def adapted(layer, x):
    layer.adapt(x)
    return layer


@pytest.mark.parametrize(
    ("keras", "name"), [(keras3, "m.keras"), (keras3, "m.h5"), (keras2, "m.keras"), (keras2, "m.h5")]
)
def test_what_only_training_uses_is_not_loaded(tmp_path, keras, name):
    class Mine(keras.regularizers.Regularizer, keras.constraints.Constraint):
        def get_config(self):
            return {}

    options = {"kernel_regularizer": Mine(), "bias_constraint": Mine()}
    inner = model_of(keras, keras.layers.Dense(2, kernel_initializer=tf.random_normal_initializer(), **options), ROWS)
    inner.compile("adam", lambda wanted, got: got - wanted)
    assert_agrees(tmp_path / name, model_of(keras, inner, ROWS), ROWS)


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras3.layers.Dense(2, keras3.ops.sin),
        lambda: keras3.layers.Dense(2, tf.nn.log_softmax),
        lambda: keras3.layers.Lambda(keras3.ops.mean, arguments={"axis": 1}),
    ],
)
def test_a_function_of_keras_or_tensorflow_may_be_named(tmp_path, make):
    assert_agrees(tmp_path / "m.keras", model_of(keras3, make(), ROWS), ROWS)


def test_a_bare_name_that_could_be_the_users_own_function_is_not_guessed(tmp_path):
    model_of(keras2, keras2.layers.Dense(2, tf.sin), ROWS).save(tmp_path / "m.h5")
    with pytest.raises(ModelError, match=r"Keras cannot load it: (Unknown activation|Could not locate function)"):
        converted(tmp_path / "m.h5")


def halve(x):
    return x / 2


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: keras3.layers.Lambda(halve), "holds Python code"),
        (lambda: keras3.layers.Lambda(keras3.ops.abs, lambda shape: shape), "holds Python code"),
        (lambda: keras3.layers.Activation(keras3.utils.normalize), "module 'keras.utils'"),
    ],
)
def test_any_other_function_is_refused(tmp_path, make, reason):
    layer = make()
    layer.compute_output_shape = lambda shape: shape
    model_of(keras3, layer, ROWS).save(tmp_path / "m.keras")
    with pytest.raises(ModelError, match=reason):
        converted(tmp_path / "m.keras")


@pytest.mark.parametrize(("keras", "name"), [(keras3, "m.keras"), (keras2, "m.h5")], ids=["keras3", "keras2"])
@pytest.mark.parametrize(
    ("make", "x"),
    [
        (lambda layers: layers.CategoryEncoding(6, "multi_hot"), IDS),
        (lambda layers: layers.Discretization([-1.0, float(ROWS[0, 0]), 9.0], output_mode="count"), ROWS),
        (lambda layers: layers.IntegerLookup(vocabulary=[5, 2, 3], num_oov_indices=2, mask_token=0), IDS),
        (lambda layers: layers.IntegerLookup(vocabulary=[50, 20, 30], invert=True), IDS),
    ],
)
def test_a_preprocessing_layer_gives_its_own_numbers(tmp_path, keras, name, make, x):
    assert_agrees(tmp_path / name, model_of(keras, make(keras.layers), x), x)


def test_an_adapted_vocabulary_is_read_from_a_folders_assets(tmp_path):
    lookup = adapted(keras3.layers.IntegerLookup(output_mode="tf_idf"), IDS)
    assert_agrees(tmp_path / "m", model_of(keras3, lookup, IDS), IDS[::-1], zipped=False)


def test_a_vocabulary_file_is_not_opened(tmp_path):
    (tmp_path / "words").write_text("5\n2")
    model_of(keras2, keras2.layers.IntegerLookup(vocabulary=str(tmp_path / "words")), IDS).save(tmp_path / "m.h5")
    with pytest.raises(ModelError, match="the layer opens a vocabulary file"):
        converted(tmp_path / "m.h5")


def test_an_augmentation_that_is_off_changes_no_state(tmp_path):
    images = weights(2, 4, 4, 3)
    assert_agrees(tmp_path / "m.keras", model_of(keras3, keras3.layers.RandomHue(0.1), images), images)
