"""Limits of the runtimes that read ONNX files, which the emitter keeps to and the check looks for."""

from modelbuild.base.arrays import Shape

HTP_MAX_RANK = 5
SENTIS_MAX_RANK = 8


def averages_rightly(sizes: Shape, kernel: Shape, strides: Shape, pads: Shape) -> bool:
    """Tells whether an AveragePool has no padding, or that of TensorFlow's SAME. The HTP misplaces any other."""
    totals = [
        max((-(-size // step) - 1) * step + k - size, 0) for size, k, step in zip(sizes, kernel, strides, strict=True)
    ]
    return not any(pads) or list(pads) == [*(total // 2 for total in totals), *(-(-total // 2) for total in totals)]
