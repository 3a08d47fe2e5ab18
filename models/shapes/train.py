"""Train the example model, and write it in three formats. It needs the `tensorflow` extra and about a minute.

The model tells a circle, a square, a triangle and a cross apart, in noisy 24 by 24 pictures that this script draws.
Training is not bit-reproducible across CPUs, so after running it, run `scons lock-models`.
"""

from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, numpy_helper
from PIL import Image
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from modelbuild import wire

HERE = Path(__file__).parent
SIZE = 24
# Each is negative inside its shape, for coordinates in units of the shape's radius.
SHAPES = {
    "circle": lambda x, y: np.hypot(x, y) - 1,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) - 0.8,
    "triangle": lambda x, y: np.maximum(0.87 * abs(x) - 0.5 * y, y) - 0.55,
    "cross": lambda x, y: np.maximum(np.minimum(abs(x), abs(y)) - 0.3, np.maximum(abs(x), abs(y)) - 1),
}


def draw(count, random):
    """Pictures as uint8 `[count, SIZE, SIZE]`, and their classes in turn."""
    labels, distances = np.arange(count) % len(SHAPES), list(SHAPES.values())
    pictures = []
    for label in labels:
        radius, angle = random.uniform(6, 10), random.uniform(-0.3, 0.3)
        rows, columns = np.mgrid[:SIZE, :SIZE] - SIZE / 2 + random.uniform(-2, 2, (2, 1, 1))
        point = (columns + 1j * rows) * np.exp(1j * angle) / radius
        ink = np.clip(0.5 - radius * distances[label](point.real, point.imag), 0, 1)
        pictures.append(ink * random.uniform(0.5, 0.9) + random.uniform(0, 0.1) + random.normal(0, 0.04, ink.shape))
    return np.uint8(np.clip(pictures, 0, 1) * 255), labels


def train(random):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 1)),
            keras.layers.Conv2D(8, 3, padding="same", activation="relu", name="conv1"),
            keras.layers.MaxPool2D(),
            keras.layers.Conv2D(16, 3, padding="same", activation="relu", name="conv2"),
            keras.layers.MaxPool2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(len(SHAPES), activation="softmax", name="dense"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    pictures, labels = draw(5000, random)
    tensors = pictures[..., None] / np.float32(255)
    model.fit(tensors[:4000], labels[:4000], epochs=20, validation_data=(tensors[4000:], labels[4000:]), verbose=2)
    return model


def channels_first(model):
    """Each layer's weight and bias, as ONNX and Caffe lay them out."""
    layers = {name: model.get_layer(name).get_weights() for name in ("conv1", "conv2", "dense")}
    layers["dense"][0] = layers["dense"][0].reshape(SIZE // 4, SIZE // 4, 16, -1)
    layers = {name: [weight.transpose(3, 2, 0, 1), bias] for name, (weight, bias) in layers.items()}
    layers["dense"][0] = layers["dense"][0].reshape(len(SHAPES), -1)
    return layers


def write_onnx(layers):
    nodes, x = [], "image"
    for name in ("conv1", "conv2"):
        nodes += [
            helper.make_node("Conv", [x, f"{name}.weight", f"{name}.bias"], [name], name, pads=[1] * 4),
            helper.make_node("Relu", [name], [f"{name}.relu"]),
            helper.make_node("MaxPool", [f"{name}.relu"], [x := f"{name}.pool"], kernel_shape=[2, 2], strides=[2, 2]),
        ]
    nodes += [
        helper.make_node("Flatten", [x], ["features"]),
        helper.make_node("Gemm", ["features", "dense.weight", "dense.bias"], ["logits"], "dense", transB=1),
        helper.make_node("Softmax", ["logits"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "shapes",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, SIZE, SIZE])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", len(SHAPES)])],
        [
            numpy_helper.from_array(array, f"{name}.{part}")
            for name, arrays in layers.items()
            for part, array in zip(("weight", "bias"), arrays, strict=True)
        ],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), HERE / "shapes.onnx")


def write_tensorflow(model):
    function = tf.function(lambda image: tf.identity(model(image), "scores"))
    traced = function.get_concrete_function(tf.TensorSpec([None, SIZE, SIZE, 1], name="image"))
    frozen = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    graph = tf.compat.v1.graph_util.extract_sub_graph(frozen, ["scores"])
    (HERE / "shapes.pb").write_bytes(graph.SerializeToString(deterministic=True))


def write_caffemodel(layers):
    """The weights for shapes.prototxt, by the field numbers of Caffe's NetParameter."""

    def field(number, *payload):
        return wire.header(number, sum(map(len, payload))) + b"".join(payload)

    def blob(array):
        return field(7, field(7, field(1, *map(wire.varint, array.shape))), field(5, array.astype("<f4").tobytes()))

    net = [field(100, field(1, name.encode()), *map(blob, arrays)) for name, arrays in layers.items()]
    (HERE / "shapes.caffemodel").write_bytes(b"".join(net))


def write_samples(random):
    (HERE / "samples").mkdir(exist_ok=True)
    for index, (picture, label) in enumerate(zip(*draw(24, random), strict=True)):
        Image.fromarray(picture).save(HERE / "samples" / f"{list(SHAPES)[label]}{index // len(SHAPES)}.png")


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    trained = train(generator)
    write_onnx(channels_first(trained))
    write_tensorflow(trained)
    write_caffemodel(channels_first(trained))
    write_samples(generator)
