"""Sample images are fed as they look."""

import numpy as np
import pytest
from PIL import Image, ImageCms, features

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder
from modelbuild.quantize.samples import Samples

RAMP = np.tile(np.uint8([0, 51, 102, 153, 204, 255]), (2, 1))
DEEP = RAMP.astype(np.uint16) * 257


def fed(folder, image, name="a.png", *, channels=3, element=np.float32, preprocess=None, size=(2, 6), **saving):
    """Returns the tensor as [height, width, channels]."""
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(folder / name, **saving)
    g = Builder()
    g.input("x", (1, *size, channels), element)
    (feeds,) = Samples([folder / name], g.graph, {"layout": "NHWC", **(preprocess or {})})
    assert feeds["x"].dtype == element
    return feeds["x"][0]


def assert_grey(tensor, levels, atol=0.001):
    np.testing.assert_allclose(tensor, np.broadcast_to(np.asarray(levels)[..., None], tensor.shape), atol=atol)


def ink(level, *, colours=3):
    return np.dstack([np.full_like(RAMP, level)] * colours + [RAMP])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.tga"])
@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize(("level", "seen"), [(0, 255 - RAMP), (255, RAMP)], ids=["black", "white"])
def test_ink_on_a_clear_background_stays_visible(tmp_path, level, seen, colours, name, channels):
    assert_grey(fed(tmp_path, ink(level, colours=colours), name, channels=channels), seen)


def test_the_background_may_be_chosen_and_four_channels_keep_their_alpha(tmp_path):
    chosen = fed(tmp_path, ink(0), preprocess={"background": [10, 20, 30], "channels": "BGR"})
    assert chosen[0, [0, -1]].tolist() == [[30, 20, 10], [0, 0, 0]]
    np.testing.assert_array_equal(fed(tmp_path, ink(0), channels=4), ink(0))
    assert fed(tmp_path, DEEP, channels=4)[0, 1].tolist() == [51, 51, 51, 255]


@pytest.mark.parametrize(
    ("image", "name", "key"),
    [
        (Image.fromarray(RAMP).convert("P"), "a.png", 0),
        (Image.fromarray(RAMP).convert("P"), "a.gif", 0),
        (Image.fromarray(RAMP).convert("RGB"), "a.png", (0, 0, 0)),
        (RAMP, "a.png", 0),
        (DEEP, "a.png", 0),
    ],
)
def test_a_colour_that_is_marked_clear(tmp_path, image, name, key):
    assert_grey(fed(tmp_path, image, name, transparency=key), np.where(RAMP, RAMP, 255))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("image", "name"),
    [
        *((DEEP, name) for name in ("a.png", "a.tif", "a.pgm", "a.jp2")),
        (DEEP.astype(">u2"), "a.tif"),
        *((values.astype(np.int32), "a.tif") for values in (RAMP, DEEP)),
        *((values.astype(np.float32), "a.tif") for values in (RAMP / 255, RAMP, DEEP)),
        (np.float32(RAMP / 255 + [-0.02, 0, 0, 0, 0, 0.02]), "a.tif"),
        *((Image.fromarray(RAMP).convert(mode), "a.tif") for mode in ("CMYK", "P")),
        *((Image.fromarray(RAMP).convert("RGB"), f"a.{suffix}") for suffix in ("tga", "pnm", "jp2", "dib", "BMP")),
    ],
)
def test_every_depth_and_format_shows_the_same_ramp(tmp_path, image, name, channels):
    assert_grey(fed(tmp_path, image, name, channels=channels), RAMP)


def test_dark_16_bit_levels_stay_apart(tmp_path):
    assert_grey(fed(tmp_path, RAMP.astype(np.uint16), preprocess={"scale": [257]}), RAMP)


def test_a_16_bit_tiff_whose_zero_is_white(tmp_path):
    assert_grey(fed(tmp_path, DEEP, "a.tif", tiffinfo={262: 0}), 255 - RAMP)


@pytest.mark.parametrize(
    "profile", [None, b"damaged", ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()]
)
def test_print_colours(tmp_path, profile):
    red = Image.new("RGB", (6, 2), (200, 30, 40))
    assert np.abs(fed(tmp_path, red.convert("LAB"), "a.tif", icc_profile=profile) - [200, 30, 40]).max() <= 2
    assert np.abs(fed(tmp_path, red.convert("CMYK"), "a.jpg", icc_profile=profile) - [200, 30, 40]).max() <= 2


@pytest.mark.parametrize(
    ("image", "name"),
    [
        *((RAMP, name) for name in ("a.png", "a.jpg", "a.tif", "a.webp")),
        *((DEEP, name) for name in ("a.png", "a.tif")),
        pytest.param(
            RAMP, "a.avif", marks=pytest.mark.skipif("avif" not in features.get_supported(), reason="no AVIF")
        ),
    ],
)
def test_a_photo_is_turned_upright_once(tmp_path, image, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    assert_grey(fed(tmp_path, image, name, size=(6, 2), exif=exif, quality=100, lossless=True), RAMP.T, atol=3)


@pytest.mark.parametrize(
    ("element", "preprocess", "wanted"),
    [
        (np.uint8, {}, RAMP),
        (np.int8, {"mean": [128]}, RAMP - 128.0),
        (np.int8, {"mean": [127.5]}, RAMP - 128.0),
        (np.int32, {"scale": [0.25]}, [0, 13, 25, 38, 51, 64]),
    ],
)
def test_integer_inputs_are_rounded(tmp_path, element, preprocess, wanted):
    assert_grey(fed(tmp_path, RAMP, element=element, preprocess=preprocess), wanted)


@pytest.mark.parametrize(
    ("image", "name", "keywords", "cause"),
    [
        (RAMP, "a.png", {"element": np.int8}, "from 0 to 255, but the input 'x' is int8.*mean=128"),
        (RAMP, "a.png", {"element": np.uint8, "preprocess": {"mean": [100]}}, "from -100 to 155"),
        (RAMP, "a.png", {"element": np.uint8, "preprocess": {"scale": [1 / 255]}}, "rounds the picture away"),
        (np.float32(RAMP / 127.5 - 1), "a.tif", {}, "from -1 to 1"),
        (np.float32(RAMP * np.nan), "a.tif", {}, "from nan"),
        (RAMP, "a.png", {"format": "PCX"}, "format is unknown"),
    ],
)
def test_what_would_lose_the_picture_is_refused(tmp_path, image, name, keywords, cause):
    with pytest.raises(ModelError, match=f"{name}: .*{cause}"):
        fed(tmp_path, image, name, **keywords)
