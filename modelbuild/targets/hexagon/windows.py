"""Which of nnlib's padding modes, if any, places a convolution's or a pool's windows where the source model does."""

from collections.abc import Sequence

from modelbuild.targets.hexagon.nnlib import NnlibPadding


def padding_mode(
    sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int]
) -> NnlibPadding | None:
    """A mode that gives both the same start and the same number of windows, on both axes."""

    def placement(amounts: Sequence[int]) -> list[tuple[int, int]]:
        return [
            (amounts[axis], (sizes[axis] + amounts[axis] + amounts[2 + axis] - kernel[axis]) // strides[axis])
            for axis in (0, 1)
        ]

    modes = (NnlibPadding.VALID, NnlibPadding.SAME, NnlibPadding.SAME_CAFFE)
    return next((mode for mode in modes if placement(mode.pads(sizes, kernel, strides)) == placement(pads)), None)
