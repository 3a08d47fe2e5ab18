"""Which outputs score classes, and along which axis. No format records that, so names, shapes and values must tell."""

import re

import numpy as np

from modelbuild.base.arrays import Array

_CLASS_WORDS = re.compile(r"(logit|prob|label|seg|segmentation)s?|class(es|ifier|ification)?|cls|probabilit\w+|softmax")
_OTHER_WORDS = re.compile(
    r"(b?box|loc|reg|regression|regressor|delta|offset|anchor|coord|kp|keypoint|landmark|pose)(e?s)?"
    r"|(emb|embed|embedding|feat|feature|descriptor|latent|hidden|state|depth|flow|image|audio|waveform)s?"
)
_MOST_COORDINATES = 4  # of a point, a box or a quaternion
_EMBEDDING_MULTIPLE = 64  # of the widths in use, and of hardly any number of classes


def class_axis(name: str, values: Array, *, channels_last: bool, expected: bool = False) -> int | None:
    """Returns the axis along which a float output scores classes, or None if it seems to be something else.

    If classes are `expected`, it is None only for an output that cannot be their scores.
    """
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    if not axes or has_no_classes(name, values):
        return None
    axis = 1 if values.ndim == 4 and not channels_last and 1 in axes else axes[-1]
    if values.ndim == 4 and len(axes) > 1 and values.shape[3 if channels_last else 1] == 1:
        return None  # a mask, or another image of one channel
    if (summed := next((each for each in (axis, *axes) if _is_distribution(values, each)), None)) is not None:
        return summed
    if expected:
        return axis
    if values.ndim > 2 and values.shape[-1] == 1 and (values.ndim == 3 or len(axes) > 1):
        return None  # one score for each anchor or pixel
    width = values.shape[axis]
    seems_logits = _is_signed_vector(values) and width > _MOST_COORDINATES and width % _EMBEDDING_MULTIPLE
    return axis if seems_logits or _says(name, _CLASS_WORDS) else None


def has_no_classes(name: str, values: Array) -> bool:
    """Tells whether an output is named as something else, or is a signed vector of length 1, as embeddings are."""
    if _says(name, _CLASS_WORDS):
        return False
    is_normalized = _is_signed_vector(values) and abs(np.linalg.norm(values.astype(float)) - 1) < 1e-3
    return bool(is_normalized) or _says(name.rpartition("/")[2], _OTHER_WORDS)  # a scope names only a part of the model


def _says(name: str, words: re.Pattern[str]) -> bool:
    return any(words.fullmatch(word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def _is_signed_vector(values: Array) -> bool:
    return values.size == max(values.shape, default=0) and bool((values < 0).any())


def _is_distribution(values: Array, axis: int) -> bool:
    """Tells whether the values along an axis are probabilities, or their logarithms."""
    probabilities = np.exp(values) if (values <= 0).all() else values
    return bool((probabilities >= 0).all() and np.allclose(probabilities.sum(axis, float), 1, atol=0.05))
