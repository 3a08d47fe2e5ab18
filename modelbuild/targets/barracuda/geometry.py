"""Where Barracuda's windows fall. Its lists are width first: `[W, H]` and `[left, top, right, bottom]`."""

from collections.abc import Sequence

from modelbuild.base.errors import ModelError

_SAME_UPPER, _SAME_LOWER = -1, -2


def explicit_pads(pad: Sequence[int], kernel: Sequence[int], stride: Sequence[int], size: Sequence[int]) -> list[int]:
    """Returns a layer's pads, with automatic padding worked out for an image of `size`."""
    if len(kernel) != 2 or len(stride) != 2 or min(*kernel, *stride) < 1:
        raise ModelError(f"the window is {kernel} and the stride {stride}, expected two positive sizes each")
    if pad and pad[0] in (_SAME_UPPER, _SAME_LOWER):
        totals = [max(span - (cells % step or step), 0) for span, step, cells in zip(kernel, stride, size, strict=True)]
        smaller, larger = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return smaller + larger if pad[0] == _SAME_UPPER else larger + smaller
    if len(pad) != 4 or min(pad) < 0:
        raise ModelError(f"the pads are {list(pad)}, expected four amounts of 0 or more")
    return list(pad)


def columns_reach_image(width: int, kernel: int, stride: int, left: int, right: int) -> bool:
    """Tells whether each column of a kernel meets the image somewhere. The fast Conv2D of each release relies on it."""
    last = (width + left + right - kernel) // stride * stride
    starts = range(-left, kernel - left)
    return all(start + last >= 0 and max(start, start % stride) < width for start in starts)
