"""The operators of ai.onnx.ml with which scikit-learn's pipelines prepare a network's features."""

from collections.abc import Sequence

import numpy as np

from modelbuild.frontends.onnx.readers.table import reads
from modelbuild.graph import Builder, Value
from modelbuild.graph.decompositions import unsqueeze
from modelbuild.graph.indexing import flat


@reads("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(g: Builder, x: Value, indices: Value) -> Value:
    return g.Gather(unsqueeze(g, x, [0]) if x.rank == 1 else x, flat(g, indices), axis=-1)


@reads("ai.onnx.ml.Binarizer")
def binarize(g: Builder, x: Value, *, threshold: float = 0.0) -> Value:
    return g.Cast(g.Greater(g.Cast(x, to=np.float32), threshold), to=x.element)


@reads("ai.onnx.ml.Scaler")
def scale_features(g: Builder, x: Value, *, offset: Sequence[float], scale: Sequence[float]) -> Value:
    return g.Mul(g.Sub(g.Cast(x, to=np.float32), np.array(offset)), np.array(scale))
