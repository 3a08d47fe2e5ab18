"""Batch and local response normalisation."""

from modelbuild.frontends.tensorflow.readers.table import (
    along_channels,
    filler,
    from_core,
    is_channels_last,
    reads,
    to_core,
)
from modelbuild.graph import Builder, Value, decompositions


@reads("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    g: Builder,
    x: Value,
    scale: Value,
    shift: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,  # bears only on the running statistics, which are not given
) -> Value:
    """Normalises a batch. Training mode uses the input's own statistics, which is Keras' layer normalisation."""
    if not is_training and all(vector.is_constant for vector in (scale, shift, mean, variance)):
        vectors = {"scale": scale.array, "shift": shift.array, "mean": mean.array, "variance": variance.array}
        image = decompositions.move_axis(g, x, -1, 1) if is_channels_last(data_format) else x
        return from_core(g, decompositions.batch_norm(g, image, epsilon=epsilon, axis=1, **vectors), data_format)

    def spread(vector: Value) -> Value:
        number = filler(vector)
        return along_channels(g, vector, x.rank, data_format) if number is None else g.constant(number)

    if is_training:
        axes = range(x.rank - 1) if is_channels_last(data_format) else [0, *range(2, x.rank)]
        centred = g.Sub(x, g.ReduceMean(x, axes=axes))
        variance = g.ReduceMean(g.Mul(centred, centred), axes=axes)
    else:
        centred, variance = g.Sub(x, spread(mean)), spread(variance)
    return g.Add(g.Mul(g.Div(centred, g.Sqrt(g.Add(variance, epsilon))), spread(scale)), spread(shift))


@reads("BatchNormWithGlobalNormalization")
def global_batch_norm(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    shift: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = scale if scale_after_normalization else g.constant([1.0])
    return batch_norm(g, x, scale, shift, mean, variance, epsilon=variance_epsilon, is_training=False)


@reads("LRN")
def local_response_norm(
    g: Builder, x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    size = 2 * depth_radius + 1  # ONNX divides alpha by it, and TensorFlow does not
    return from_core(g, g.LRN(to_core(g, x), size=size, alpha=alpha * size, beta=beta, bias=bias))
