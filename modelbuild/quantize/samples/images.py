"""Images as tensors, by the `preprocess` option."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Array, Arrays
from modelbuild.base.errors import ModelError
from modelbuild.base.mentions import mention
from modelbuild.quantize.samples.arrays import SampleInput, sole_input

IMAGE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".webp", ".avif", ".gif", ".qoi"),
    *(".bmp", ".dib", ".tif", ".tiff", ".tga", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_CHANNELS = (1, 3, 4)
_FEWEST_LEVELS = 8  # a scale that leaves an integer input fewer was meant for floats


class Preprocessor:
    """Computes `(pixel - mean) * scale` from pixels of 0 to 255, in the size and layout of the model's input."""

    def __init__(self, first: Path, inputs: Sequence[SampleInput], options: Mapping[str, Any]) -> None:
        from modelbuild.quantize.samples.pictures import PictureReader  # with Pillow, which arrays do not need

        self._input = sole_input(first, inputs)
        dims = self._input.dims
        self.batch = dims[0] if len(dims) == 4 else 1
        channels = {"NCHW": dims[-3], "NHWC": dims[-1]} if len(dims) in (3, 4) else {}
        layouts = [name for name in channels if channels[name] in _CHANNELS and options.get("layout", name) == name]
        if len(layouts) != 1:
            choices = " or ".join(mention("preprocess", {"layout": layout}) for layout in layouts)
            hint = f"Say which, with {choices}." if layouts else "Give the samples as an .npz."
            image = f"{options['layout']} image" if "layout" in options else "image"
            raise ModelError(
                f"{first}: the input {self._input.name!r} of {list(dims)} is not plainly "
                f"an {image} of 1, 3 or 4 channels. {hint}"
            )
        self._channels_first = layouts == ["NCHW"]
        self._channels, height, width = dims[-3:] if self._channels_first else (dims[-1], *dims[-3:-1])
        background = np.array(options["background"], np.float64) if "background" in options else None
        if background is not None and background.size not in (1, 3):
            raise ModelError(f"{mention('preprocess')} has {background.size} values of background, expected 1 or 3")
        resize = options.get("resize", "stretch")
        self._pictures = PictureReader(IMAGE_SUFFIXES, self._channels, (width, height), resize, background)
        self._reversed = options.get("channels") == "BGR" and self._channels > 1
        self._mean, self._scale = self._per_channel(options, "mean", 0), self._per_channel(options, "scale", 1)

    def feeds(self, paths: Sequence[Path]) -> Arrays:
        """Returns one sample, from a batch of images."""
        pixels = np.stack([self._pictures.read(path) for path in paths])
        if self._reversed:
            pixels = pixels[..., [2, 1, 0, 3][: self._channels]]
        planes = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))  # NumPy is slow along a last axis of 3
        tensor = (planes - self._mean) * self._scale
        if self._input.element.kind in "iu":
            tensor = np.stack([self._rounded(path, image) for path, image in zip(paths, tensor, strict=True)])
        if not self._channels_first:
            tensor = tensor.transpose(0, 2, 3, 1)
        return {self._input.name: np.ascontiguousarray(tensor, self._input.element).reshape(self._input.dims)}

    def _per_channel(self, options: Mapping[str, Any], key: str, default: float) -> Array:
        values = np.array(options.get(key, default), np.float64).reshape(-1, 1, 1)
        if values.size not in (1, self._channels):
            found = f"{mention('preprocess')} has {values.size} values of {key}"
            raise ModelError(f"{found}, for the {self._channels} channel(s) of an image")
        return values

    def _rounded(self, path: Path, image: Array) -> Array:
        """Rounds for an integer input, and refuses what would wrap round or lose the picture."""
        element = self._input.element
        rounded, bounds = np.ceil(image - 0.5), np.iinfo(element)  # a mean of 127.5 gives -128 to 127
        wanted = f"the input {self._input.name!r} is {element}"
        if np.abs(self._scale).max() * 255 < _FEWEST_LEVELS:
            scale = f"the scale of {mention('preprocess')}"
            raise ModelError(f"{path}: {wanted}, and {scale} rounds the picture away. Remove it.")
        if rounded.min() < bounds.min or rounded.max() > bounds.max:
            raise ModelError(
                f"{path}: the values run from {image.min():g} to {image.max():g}, but {wanted}, from {bounds.min} "
                f"to {bounds.max}. Give a mean and scale that fit, "
                f"such as {mention('preprocess', {'mean': 128 * int(bounds.min < 0)})}."
            )
        return rounded
