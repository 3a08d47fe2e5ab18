"""Image files, decoded to what a viewer shows."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from modelbuild.base.arrays import Array
from modelbuild.base.errors import ModelError

_RESIZERS = {"stretch": Image.Image.resize, "crop": ImageOps.fit, "pad": ImageOps.pad}
_DAMAGED = (OSError, ValueError, SyntaxError, TypeError, EOFError, struct.error, Image.DecompressionBombError)
_WHITE_IS_ZERO = 0
_OVERSHOOT = 0.1  # how far past black or white filtering may have left a float image
_LOST_ON_WHITE = 224  # the level above which ink can hardly be told from a white background


class PictureReader:
    """Reads the formats that `suffixes` name as `[height, width, channels]`, with levels from 0 to 255."""

    def __init__(
        self, suffixes: Sequence[str], channels: int, size: tuple[int, int], resize: str, background: Array | None
    ) -> None:
        # Pillow goes by content, and would hand PostScript under any name to Ghostscript.
        formats = {Image.registered_extensions().get(suffix) for suffix in suffixes}
        self._formats = [name for name in Image.OPEN if name in formats]
        self._channels, self._size, self._resize, self._background = channels, size, resize, background

    def read(self, path: Path) -> Array:
        try:
            # Given a path, Pillow maps an uncompressed TIFF, and then scrambles one that is stored on its side.
            with path.open("rb") as file, Image.open(file, formats=self._formats) as stored:
                resize = _RESIZERS[self._resize]
                planes = [resize(plane, self._size, Image.Resampling.BILINEAR) for plane in self._planes(stored)]  # type: ignore[operator]
        except _DAMAGED as error:
            reason = "the format is unknown" if isinstance(error, UnidentifiedImageError) else error
            raise ModelError(
                f"{path}: the file cannot be read as an image ({reason}). Replace or remove it."
            ) from error
        return np.dstack(planes)

    def _planes(self, image: Image.Image) -> list[Image.Image]:
        """Returns images whose channels, taken together, are the input's."""
        ImageOps.exif_transpose(image, in_place=True)  # copying a large photo takes half as long as decoding it
        if image.mode.startswith(("I", "F")):
            grey = Image.fromarray(_deep_levels(image))
            if not image.has_transparency_data:
                return [grey, grey, grey, Image.new("F", grey.size, 255)][: self._channels]
            opaque = Image.fromarray(np.asarray(image) != image.info["transparency"])
            image = Image.merge("LA", [grey.convert("L"), opaque.convert("L")])
        elif image.mode in ("CMYK", "LAB"):
            image = _in_srgb(image)
        if self._channels == 4:
            return [image.convert("RGBA")]
        if image.has_transparency_data:
            image = self._on_background(image.convert("RGBA"))
        mode = "L" if self._channels == 1 else "RGB"
        return [image if image.mode == mode else image.convert(mode)]

    def _on_background(self, image: Image.Image) -> Image.Image:
        def on(*levels: int) -> Image.Image:
            return Image.alpha_composite(Image.new("RGBA", image.size, (*levels, 255)), image)

        if self._background is not None:
            return on(*np.broadcast_to(self._background.round().astype(int), 3).tolist())
        on_white = on(255, 255, 255)
        is_lost = np.asarray(on_white.convert("L")).min() > _LOST_ON_WHITE and np.ptp(np.asarray(image)[..., 3])
        return on(0, 0, 0) if is_lost else on_white


def _deep_levels(stored: Image.Image) -> Array:
    """Scales grey of over 8 bits to floats from 0 to 255. Pillow itself would clip it."""
    values, tiff = np.asarray(stored), getattr(stored, "tag_v2", {})
    if stored.mode.startswith("I;16") or (stored.mode == "I" and not tiff):
        whites = [2 ** tiff.get(BITSPERSAMPLE, [16])[0] - 1]
    else:  # floats and signed or 32-bit integers do not say what is white
        whites = [1, 255, 65535] if stored.mode == "F" else [255, 65535]
    slack, low, high = _OVERSHOOT if stored.mode == "F" else 0, values.min(), values.max()
    white = next((white for white in whites if high <= (1 + slack) * white), None)
    if white is None or low < -slack * white:
        raise ValueError(f"the values run from {low:g} to {high:g}, expected 0 to {white or whites[-1]}")
    levels: Array = (values.astype(np.float64) * 255 / white).clip(0, 255).astype(np.float32)
    return 255 - levels if tiff.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO else levels


def _in_srgb(image: Image.Image) -> Image.Image:
    """Converts print colours by the file's own profile. As in a viewer, a damaged profile counts as none."""
    from PIL import ImageCms

    if profile := image.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    return image.convert("RGB")
