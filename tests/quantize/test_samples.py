import tracemalloc

import numpy as np
import pytest
from PIL import Image

from modelbuild.base.errors import ModelError
from modelbuild.graph import Builder
from modelbuild.quantize.samples import Samples
from tests.support.graphs import graph_of, weights


def model(**shapes):
    return graph_of(lambda g, *inputs: [g.Relu(x) for x in inputs], **shapes)


def stacked(samples, name="x"):
    return np.stack([feeds[name] for feeds in samples])


def save_image(path, colour, size=(6, 4), mode="RGB"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path)
    return path


@pytest.mark.parametrize(
    ("stored", "count"), [((5, 1, 2, 3), 5), ((3, 2, 2, 3), 6), ((5, 2, 3), 5), ((1, 2, 3), 1), ((2, 3), 1)], ids=str
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_samples_lie_along_a_new_axis_or_along_the_batch(tmp_path, save, stored, count):
    save(tmp_path / "s.npz", x=weights(*stored).astype(np.float64), labels=np.arange(9))
    samples = Samples([tmp_path / "s.npz"], model(x=(-1, 2, 3)))
    assert len(samples) == count
    assert stacked(samples).dtype == np.float32
    np.testing.assert_array_equal(stacked(samples), weights(*stored).reshape(count, 1, 2, 3))


@pytest.mark.parametrize("form", [np.asfortranarray, lambda x: x.astype(">f4")], ids=["fortran", "big-endian"])
def test_an_npy_in_any_order(tmp_path, form):
    np.save(tmp_path / "s.npy", form(weights(4, 2, 3)))
    np.testing.assert_array_equal(stacked(Samples([tmp_path / "s.npy"], model(x=(1, 2, 3))))[:, 0], weights(4, 2, 3))


def test_keys_may_lack_the_port_or_be_numpys_own(tmp_path):
    np.savez(tmp_path / "a.npz", image=weights(2, 3))
    np.savez(tmp_path / "b.npz", weights(4, 3))
    assert stacked(Samples([tmp_path], model(**{"image:0": (1, 3)})), "image:0").shape == (6, 1, 3)


def test_state_may_be_left_out(tmp_path):
    graph = model(x=(1, 3), memory=(1, 2))
    graph.state = {"memory": "y1"}
    np.save(tmp_path / "s.npy", weights(2, 3))
    assert [list(feeds) for feeds in Samples([tmp_path], graph)] == [["x"], ["x"]]


def test_memory_does_not_grow_with_the_samples(tmp_path):
    np.savez_compressed(tmp_path / "s.npz", x=np.zeros((400, 10_000), np.float32))
    tracemalloc.start()
    assert sum(1 for _ in Samples([tmp_path / "s.npz"], model(x=(1, 10_000)))) == 400
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 10_000 * 4 / 10


def test_a_folder_is_read_in_order_without_its_clutter(tmp_path):
    for name, level in [("b/2.PNG", 30), ("a.png", 10), ("b/1.bmp", 20)]:
        save_image(tmp_path / name, (level,) * 3)
    for name in [".DS_Store", "._a.png", "Thumbs.db", "__MACOSX/a.png", "labels.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"\0junk")
    (tmp_path / "b/loop").symlink_to("..")
    samples = Samples([tmp_path], model(x=(1, 3, 2, 2)))
    assert stacked(samples)[:, 0, 0, 0, 0].tolist() == [10, 20, 30]
    assert samples.skipped == [tmp_path / "labels.txt"]


@pytest.mark.parametrize(("dims", "axis"), [((1, 3, 5, 7), 1), ((1, 5, 7, 3), 3), ((3, 5, 7), 0)])
def test_preprocessing(tmp_path, dims, axis):
    preprocess = {"mean": [1, 2, 3], "scale": [0.5], "channels": "BGR"}
    (feeds,) = Samples([save_image(tmp_path / "a.png", (13, 22, 31))], model(x=dims), preprocess)
    assert feeds["x"].shape == dims
    assert np.unique(np.moveaxis(feeds["x"], axis, -1).reshape(-1, 3), axis=0).tolist() == [[15, 10, 5]]


@pytest.mark.parametrize(("resize", "corner", "left"), [("stretch", 0, 0), ("crop", 200, 200), ("pad", 0, 0)])
def test_resizing(tmp_path, resize, corner, left):
    pixels = np.zeros((8, 32), np.uint8)
    pixels[:, 8:24] = 200
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (feeds,) = Samples([tmp_path], model(x=(1, 1, 8, 8)), {"resize": resize})
    image = feeds["x"][0, 0]
    assert (image[0, 0], image[4, 0], image[4, 4]) == (corner, left, 200)
    assert image[0, 4] == (0 if resize == "pad" else 200)


def test_images_as_cameras_and_scanners_save_them(tmp_path):
    Image.fromarray(np.full((2, 2), 100 * 257, np.uint16)).save(tmp_path / "deep.png")
    turned = Image.Exif()
    turned[0x0112] = 3  # upside down
    Image.fromarray(np.array([[1, 2], [3, 4]], np.uint8)).save(tmp_path / "turned.png", exif=turned)
    assert stacked(Samples([tmp_path], model(x=(1, 1, 2, 2)))).reshape(2, 4).tolist() == [[100] * 4, [4, 3, 2, 1]]


def test_images_fill_a_fixed_batch(tmp_path):
    for level in range(3):
        save_image(tmp_path / f"{level}.png", level, mode="L")
    assert stacked(Samples([tmp_path], model(x=(2, 1, 2, 2))))[:, :, 0, 0, 0].tolist() == [[0, 1], [2, 0]]


def test_the_digest_is_of_the_numbers_alone(tmp_path):
    graph, x = model(x=(1, 3)), weights(4, 3)
    np.savez(tmp_path / "whole.npz", x=x)
    np.savez_compressed(tmp_path / "end.npz", x=x[2:], labels=[1, 2])
    np.save(tmp_path / "start.npy", x[:2])
    whole, parts, fewer = (
        Samples([tmp_path / name for name in names], graph).digest()
        for names in (["whole.npz"], ["end.npz", "start.npy"], ["end.npz"])
    )
    assert whole == parts != fewer


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.zeros((0, 3))}, "there are no samples"),
        ({"x": np.zeros((2, 4))}, r"'x' has the shape \[2, 4\], expected \[samples, 1, 3\] or \[samples, 3\]"),
        ({"x": [[0, 0, 0], [0, np.nan, 0]]}, "sample 1 of 'x' holds NaN"),
        ({"x": [[0, 1e300, 0]]}, "sample 0 of 'x' holds infinity"),
        ({"y": np.zeros((2, 3))}, "no array for the input 'x', only 'y'"),
        ({"x": np.array([{}, {}])}, "holds object, not numbers"),
    ],
)
def test_bad_arrays(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ModelError, match=f"bad.npz: .*{cause}"):
        list(Samples([tmp_path / "bad.npz"], model(x=(1, 3))))


@pytest.mark.parametrize("name", ["cut.npz", "cut.npy", "cut.png"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
def test_a_file_cut_short(tmp_path, name, kept):
    path, pixels = tmp_path / name, np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    savers = {".npz": np.savez, ".npy": np.save, ".png": lambda path, x: Image.fromarray(x).save(path)}
    savers[path.suffix](path, pixels)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(ModelError, match=f"{name}: the file cannot be read"):
        list(Samples([tmp_path], model(x=(1, 16, 16, 3))))


def test_inputs_that_do_not_fit_the_files(tmp_path):
    image = save_image(tmp_path / "a.png", (0, 0, 0))
    np.savez(tmp_path / "s.npz", x=np.full((2, 3), 0.5), z=np.zeros((3, 3)))
    g = Builder()
    g.input("x", (1, 3), np.int32)
    for paths, graph, preprocess, cause in [
        ([tmp_path / "none"], model(x=(1, 3)), None, "none: there is no such file"),
        ([tmp_path / "s.npz"], model(x=(1, 3), z=(1, 3)), None, "2 of 'x', 3 of 'z'"),
        ([tmp_path / "s.npz"], g.graph, None, "numbers that are not int32"),
        ([image], model(x=(1, 3, 2, 2), z=(1, 3)), None, "the model reads 'x', 'z'"),
        ([image], model(x=(1, 10)), None, "not plainly an image"),
        ([image], model(x=(1, 3, 8, 3)), None, "--preprocess layout=NCHW"),
        ([image], model(x=(1, 3, 2, 2)), {"mean": [1, 2]}, "2 values of mean"),
    ]:
        with pytest.raises(ModelError, match=cause):
            list(Samples(paths, graph, preprocess))
