"""Images as tensors, by the `preprocess` option."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from modelbuild.arrays import Array, Arrays
from modelbuild.errors import ModelError
from modelbuild.quantize.samples.arrays import Input, sole_input

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Preprocessor:
    """Computes `(pixel - mean) * scale` from pixels of 0 to 255, in the size and layout of the model's input."""

    def __init__(self, first: Path, inputs: Sequence[Input], options: Mapping[str, Any]) -> None:
        self._input = sole_input(first, inputs)
        dims = self._input.dims
        self.batch = dims[0] if len(dims) == 4 else 1
        fits = {"NCHW": len(dims) in (3, 4) and dims[-3] in _MODES, "NHWC": len(dims) in (3, 4) and dims[-1] in _MODES}
        layouts = [layout for layout in fits if fits[layout] and options.get("layout", layout) == layout]
        if len(layouts) != 1:
            way_out = 'Add layout="NCHW" or "NHWC" to preprocess.' if layouts else "Give the samples as an .npz."
            image = f"{options['layout']} image" if "layout" in options else "image"
            raise ModelError(
                f"{first}: the input {self._input.name!r} of {list(dims)} is not plainly "
                f"an {image} of 1, 3 or 4 channels. {way_out}"
            )
        self._channels_first = layouts == ["NCHW"]
        self._channels, height, width = dims[-3:] if self._channels_first else (dims[-1], *dims[-3:-1])
        self._size = (width, height)
        self._resize = options.get("resize", "stretch")
        self._reversed = options.get("channels") == "BGR" and self._channels > 1
        self._mean, self._scale = self._per_channel(options, "mean", 0), self._per_channel(options, "scale", 1)

    def feeds(self, paths: Sequence[Path]) -> Arrays:
        """One sample, from a batch of images."""
        pixels = np.stack([self._pixels(path) for path in paths])
        if self._reversed:
            pixels = pixels[..., [2, 1, 0, 3][: self._channels]]
        tensor = (pixels - self._mean) * self._scale
        if self._channels_first:
            tensor = tensor.transpose(0, 3, 1, 2)
        return {self._input.name: np.ascontiguousarray(tensor, self._input.element).reshape(self._input.dims)}

    def _per_channel(self, options: Mapping[str, Any], key: str, default: float) -> Array:
        values = np.array(options.get(key, default), np.float64).ravel()
        if values.size not in (1, self._channels):
            raise ModelError(
                f"preprocess has {values.size} values of {key}, for the {self._channels} channel(s) of an image"
            )
        return values

    def _pixels(self, path: Path) -> Array:
        from PIL import Image, ImageOps, UnidentifiedImageError

        try:
            with Image.open(path) as stored:
                image = _eight_bit(ImageOps.exif_transpose(stored) or stored).convert(_MODES[self._channels])
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            reason = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
            raise ModelError(f"{path}: it cannot be read as an image ({reason}). Replace or remove it.") from error
        resizers = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}
        return np.atleast_3d(resizers[self._resize](image, self._size, Image.Resampling.BILINEAR))  # type: ignore[operator]


def _eight_bit(image: Image) -> Image:
    """Pillow would clip 16-bit grey at 255 instead of scaling it."""
    return image.convert("I").point(lambda level: level / 257 + 0.5) if image.mode.startswith("I") else image
