"""Changes of colour, on images whose channels come last."""

from modelbuild.base.errors import require
from modelbuild.frontends.tensorflow.readers.arithmetic import divide_or_zero
from modelbuild.frontends.tensorflow.readers.table import reads
from modelbuild.graph import Builder, Value, decompositions
from modelbuild.graph.shapes import shown


@reads("AdjustContrastv2")
def adjust_contrast(g: Builder, images: Value, factor: Value) -> Value:
    mean = g.ReduceMean(images, axes=[-3, -2])
    return g.Add(g.Mul(g.Sub(images, mean), factor), mean)


@reads("AdjustHue")
def adjust_hue(g: Builder, images: Value, delta: Value) -> Value:
    hue, chroma, value = _from_rgb(g, images)
    return _to_rgb(g, g.Add(hue, delta), chroma, value)


@reads("AdjustSaturation")
def adjust_saturation(g: Builder, images: Value, factor: Value) -> Value:
    hue, chroma, value = _from_rgb(g, images)
    saturation = g.Clip(g.Mul(_saturation(g, chroma, value), factor), low=0.0, high=1.0)
    return _to_rgb(g, hue, g.Mul(saturation, value), value)


@reads("RGBToHSV")
def rgb_to_hsv(g: Builder, images: Value) -> Value:
    hue, chroma, value = _from_rgb(g, images)
    return g.Concat(hue, _saturation(g, chroma, value), value, axis=-1)


@reads("HSVToRGB")
def hsv_to_rgb(g: Builder, images: Value) -> Value:
    """Takes the hue as it is. Unlike AdjustHue, TensorFlow does not wrap one outside 0 to 1 round."""
    hue, saturation, value = _channels(g, images)
    distances = g.Abs(g.Sub(g.Mul(hue, 6.0), [3.0, 2.0, 4.0]))
    shares = g.Clip(g.Add(g.Mul(distances, [1.0, -1.0, -1.0]), [-1.0, 2.0, 2.0]), low=0.0, high=1.0)
    return g.Mul(g.Add(g.Mul(saturation, g.Sub(shares, 1.0)), 1.0), value)


def _channels(g: Builder, images: Value) -> list[Value]:
    require(images.dims[-1:] == (3,), f"images have shape {shown(images.dims)}, expected 3 channels")
    return list(decompositions.split_evenly(g, images, -1, 3))


def _saturation(g: Builder, chroma: Value, value: Value) -> Value:
    return divide_or_zero(g, chroma, g.Relu(value))


def _from_rgb(g: Builder, images: Value) -> tuple[Value, Value, Value]:
    """Returns the hue as a share of the circle, the range of the channels, and the largest channel."""
    red, green, blue = _channels(g, images)
    value = g.Max(g.Max(red, green), blue)
    chroma = g.Sub(value, g.Min(g.Min(red, green), blue))
    not_red = g.Where(
        g.Equal(green, value),
        g.Add(g.Sub(blue, red), g.Mul(chroma, 2.0)),
        g.Add(g.Sub(red, green), g.Mul(chroma, 4.0)),
    )
    hue = divide_or_zero(g, g.Where(g.Equal(red, value), g.Sub(green, blue), not_red), g.Mul(chroma, 6.0))
    return g.Sub(hue, g.Floor(hue)), chroma, value


def _to_rgb(g: Builder, hue: Value, chroma: Value, value: Value) -> Value:
    turns = g.Sub(hue, [0, 1 / 3, 2 / 3])
    sixths_away = g.Mul(g.Abs(g.Sub(turns, g.Floor(g.Add(turns, 0.5)))), 6.0)  # from each channel's own hue
    return g.Sub(value, g.Mul(chroma, g.Clip(g.Sub(sixths_away, 1.0), low=0.0, high=1.0)))
