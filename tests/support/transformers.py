"""Small transformers with the outliers that trained ones have."""

import numpy as np

from modelbuild.graph import Builder, Source

WIDTH, HEADS, LENGTH, WORDS = 32, 2, 12, 512
LOWEST = float(np.finfo(np.float32).min)


def layer(g, name, op, *operands, **attrs):
    """A node that came from a source node of this name, as its result did."""
    g.sources = (Source(name, op),)
    (result,) = g.apply(op, *operands, **attrs)
    g.sources = ()
    return g.name(result, name)


def dense(g, random, x, outputs, name, inputs=1.0, loudness=1.0):
    """`inputs` scales the columns of its weights, and `loudness` the rows."""
    weight = random.normal(size=(outputs, x.dims[1])) / np.sqrt(x.dims[1]) * inputs * np.reshape(loudness, (-1, 1))
    return layer(g, name, "Gemm", x, weight, 0.1 * random.normal(size=outputs))


def outliers(size, factor):
    return np.where(np.arange(size) % 16 == 3, factor, 1.0)


def layer_norm(g, x, scale):
    return g.LayerNormalization(x, scale, np.zeros(WIDTH), axis=1, epsilon=1e-5)


def rms_norm(g, x, scale):
    return g.Mul(g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), axes=[1]), 1e-6))), scale)


def added_mask(g, scores, keep):
    return g.Add(scores, g.Mul(g.Sub(1.0, g.Cast(keep, to="float32")), LOWEST))


def encoder(*, norm=layer_norm, mask=added_mask, factor=60.0, blocks=2):
    """Has outliers, `factor` times as loud as the rest, after each normalisation and among the hidden units."""
    g, random = Builder(), np.random.default_rng(0)
    ids, keep = g.input("ids", (LENGTH,), np.int64), g.input("keep", (LENGTH,), np.int64)
    words = layer(g, "words", "Gather", random.normal(size=(WORDS, WIDTH)), ids, axis=0)
    x = g.Add(words, random.normal(size=(LENGTH, WIDTH)))
    loud, loud_units = outliers(WIDTH, factor), outliers(2 * WIDTH, factor)

    def heads(y, perm):
        return g.Transpose(g.Reshape(y, shape=(LENGTH, HEADS, WIDTH // HEADS)), perm=perm)

    for block in range(blocks):
        y = g.name(norm(g, x, loud), f"{block}/norm")
        q, k, v = (dense(g, random, y, WIDTH, f"{block}/{name}", 1 / loud) for name in "qkv")
        scores = g.Mul(g.MatMul(heads(q, (1, 0, 2)), heads(k, (1, 2, 0))), 0.25)
        mixed = g.MatMul(g.Softmax(mask(g, scores, keep), axis=2), heads(v, (1, 0, 2)))
        mixed = g.Reshape(g.Transpose(mixed, perm=(1, 0, 2)), shape=(LENGTH, WIDTH))
        x = g.Add(x, dense(g, random, mixed, WIDTH, f"{block}/out"))
        hidden = g.Gelu(dense(g, random, norm(g, x, loud), 2 * WIDTH, f"{block}/up", 1 / loud, loud_units))
        x = g.Add(x, dense(g, random, hidden, WIDTH, f"{block}/down", 1 / loud_units))
    g.output(norm(g, x, np.ones(WIDTH)), "y")
    return g.finish()


def sentences(count, seed=0, *, padded=True):
    random = np.random.default_rng(seed)
    lengths = random.integers(3, LENGTH, count) if padded else [LENGTH] * count
    return [{"ids": random.integers(0, WORDS, LENGTH), "keep": np.int64(np.arange(LENGTH) < n)} for n in lengths]


def fragile():
    """Has one layer, `fragile`, whose signal rides on a far larger number that all of its inputs share."""
    g, random = Builder(), np.random.default_rng(100)
    x = layer_norm(g, dense(g, random, g.input("x", (LENGTH, WIDTH)), WIDTH, "first"), np.ones(WIDTH))
    weight = random.normal(size=(WIDTH, WIDTH))
    x = layer(g, "fragile", "Gemm", g.Add(x, 200.0), weight - weight.mean(1, keepdims=True), np.zeros(WIDTH))
    g.output(g.Tanh(dense(g, random, layer_norm(g, x, np.ones(WIDTH)), WIDTH, "last")), "y")
    return g.finish()


def decoder_step(*, width=64, units=512, blocks=2):
    """The gated feed-forward blocks of a decoder, on one token. Their units are all alike, and each is seldom loud."""
    g, random = Builder(), np.random.default_rng(0)
    x = g.input("x", (1, width))
    for block in range(blocks):
        y = rms_norm(g, x, np.ones(width))
        gate, up = (dense(g, random, y, units, f"{block}/{name}", 2.0) for name in ("gate", "up"))
        gate = g.Sub(gate, 2.0)
        x = g.Add(x, dense(g, random, g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), width, f"{block}/down"))
    g.output(x, "y")
    return g.finish()
