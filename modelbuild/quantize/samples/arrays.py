"""Samples in NumPy's files, read a sample at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import ModelError, listing
from modelbuild.quantize.pixel_range import PixelRange

ARRAY_SUFFIXES = (".npz", ".npy")


class SampleInput(NamedTuple):
    """What a sample must hold for one input of the model."""

    name: str
    dims: Shape
    element: np.dtype[Any]
    optional: bool


def sole_input(path: Path, inputs: Sequence[SampleInput]) -> SampleInput:
    """Returns the input that a file with no names in it is for."""
    needed = [wanted for wanted in inputs if not wanted.optional] or inputs
    if len(needed) != 1:
        names = listing(wanted.name for wanted in needed)
        raise ModelError(f"{path}: the file has one tensor, but the model reads {names}. Use an .npz with those keys.")
    return needed[0]


class _Stored:
    """An array in an open .npy stream."""

    def __init__(self, stream: IO[bytes]) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.dims, self._fortran_order, self.element = read_header(stream)
        self._stream = stream

    def pieces(self, dims: Shape) -> Iterator[Array]:
        if self._fortran_order:  # its samples are interleaved, so it cannot be streamed
            yield from self._read(self.dims[::-1]).T.reshape(-1, *dims)
        else:
            yield from (self._read(dims) for _ in range(math.prod(self.dims) // math.prod(dims)))

    def _read(self, dims: Shape) -> Array:
        size = math.prod(dims) * self.element.itemsize
        if len(content := self._stream.read(size)) < size:
            raise EOFError(f"the file ends {size - len(content)} bytes early")
        return np.frombuffer(content, self.element).reshape(dims)


class ArrayFile:
    """An .npz keyed by input name, or an .npy for a model with one input."""

    def __init__(self, path: Path, inputs: Sequence[SampleInput], pixels: PixelRange | None) -> None:
        self._path, self._inputs, self._pixels = path, inputs, pixels
        with self._opened() as stored:
            counts = {wanted.name: self._count(wanted, array) for wanted, array in stored.items()}
        if len(set(counts.values())) > 1:
            each = ", ".join(f"{count} of {name!r}" for name, count in counts.items())
            raise ModelError(f"{path}: the file holds {each}. Every input needs the same number of samples.")
        self._length = max(counts.values(), default=0)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Arrays]:
        with self._opened() as stored:
            streams = {wanted: array.pieces(wanted.dims) for wanted, array in stored.items()}
            for index in range(self._length):
                yield {wanted.name: self._cast(wanted, next(stream), index) for wanted, stream in streams.items()}

    @contextmanager
    def _opened(self) -> Iterator[dict[SampleInput, _Stored]]:
        try:
            with ExitStack() as stack:
                file = stack.enter_context(self._path.open("rb"))
                is_bare = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
                file.seek(0)
                if is_bare:
                    yield {sole_input(self._path, self._inputs): _Stored(file)}
                else:
                    archive = stack.enter_context(zipfile.ZipFile(file))
                    members = self._members(archive.namelist()).items()
                    yield {wanted: _Stored(stack.enter_context(archive.open(name))) for wanted, name in members}
        except (OSError, EOFError, ValueError, TokenError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise ModelError(
                f"{self._path}: the file cannot be read as NumPy arrays ({error}). Save it again."
            ) from error

    def _members(self, names: list[str]) -> dict[SampleInput, str]:
        """Finds the archive's member for each input. TensorFlow's `:0` is optional; other members are ignored."""
        keys = {name.removesuffix(".npy").removesuffix(":0"): name for name in names}
        if list(keys) == ["arr_0"]:  # as np.savez names an array that was given no key
            return {sole_input(self._path, self._inputs): names[0]}
        found = {wanted: keys[key] for wanted in self._inputs if (key := wanted.name.removesuffix(":0")) in keys}
        if missing := [wanted.name for wanted in self._inputs if wanted not in found and not wanted.optional]:
            raise ModelError(
                f"{self._path}: there is no array for the input {listing(missing)}, only {listing(keys) or 'nothing'}. "
                "Name each array after its input."
            )
        return found

    def _count(self, wanted: SampleInput, stored: _Stored) -> int:
        dims = wanted.dims
        if stored.element.kind not in "fiub":
            raise ModelError(
                f"{self._path}: {wanted.name!r} holds {stored.element}, not numbers. Save one plain array."
            )
        each = dims[1:] if dims[:1] == (1,) else dims  # a batch of 1 is as good as no axis
        leading = len(stored.dims) - len(each)
        if 0 <= leading <= 1 + len(dims) - len(each) and stored.dims[leading:] == each:
            return math.prod(stored.dims[:leading])
        forms = [["samples", *dims], *([["samples", *dims[1:]]] if dims[:1] == (1,) else [])]
        shapes = " or ".join(f"[{', '.join(map(str, form))}]" for form in forms)
        raise ModelError(f"{self._path}: {wanted.name!r} has the shape {list(stored.dims)}, expected {shapes}.")

    def _cast(self, wanted: SampleInput, array: Array, index: int) -> Array:
        with np.errstate(all="ignore"):
            cast = array.astype(wanted.element)
        where = f"{self._path}: sample {index} of {wanted.name!r}"
        if not np.isfinite(cast if wanted.element.kind == "f" else array).all():
            raise ModelError(f"{where} holds {'NaN' if np.isnan(array).any() else 'infinity'}. Mend or remove it.")
        if wanted.element.kind != "f" and (cast != array).any():
            raise ModelError(f"{where} holds numbers that are not {wanted.element}, the input's type.")
        if self._pixels and wanted.name == self._pixels.name:
            self._pixels.require_prepared(cast, where)
        return cast
