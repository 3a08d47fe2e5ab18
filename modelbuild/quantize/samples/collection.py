"""The samples in a list of files and folders."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError, listing, require
from modelbuild.base.files import files_under
from modelbuild.graph import Graph
from modelbuild.graph.shapes import at_batch
from modelbuild.quantize.pixel_range import PixelRange
from modelbuild.quantize.samples.arrays import ARRAY_SUFFIXES, ArrayFile, SampleInput
from modelbuild.quantize.samples.images import IMAGE_SUFFIXES, Preprocessor

_FORMS = "Samples are .npz or .npy files, or images, or a folder of those."


class Deferred(NamedTuple):
    """A sample that any thread may read."""

    seed: int  # follows from its content, and not from its place among the others
    read: Callable[[], Arrays]


class Samples:
    """Feeds for a graph, read anew on each pass so that memory does not grow with their number.

    A dynamic batch is 1. An input that the graph carries as state is left out of a sample whose file lacks it.
    """

    def __init__(self, paths: Sequence[Path], graph: Graph, preprocess: Mapping[str, Any] | None = None) -> None:
        inputs = [SampleInput(v.label, at_batch(v.dims, 1), v.element, v.label in graph.state) for v in graph.feeds]
        files = [file for path in paths for file in _files_in(path)]
        self.skipped = [file for file in files if file.suffix.lower() not in ARRAY_SUFFIXES + IMAGE_SUFFIXES]
        pixels = PixelRange.of(graph, preprocess)
        self._arrays = [ArrayFile(file, inputs, pixels) for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
        self._images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        self._preprocessor = Preprocessor(self._images[0], inputs, preprocess or {}) if self._images else None
        self._array_digests: list[bytes] = []
        self._image_digest = cache(_file_digest)
        if not len(self):
            others = f", only {listing(file.name for file in self.skipped[:5])}" if self.skipped else ""
            raise ModelError(f"{', '.join(map(str, paths))}: there are no samples{others}. {_FORMS}")

    def __len__(self) -> int:
        return sum(map(len, self._arrays)) + len(self._batch_starts())

    def __iter__(self) -> Iterator[Arrays]:
        yield from chain(*self._arrays)
        yield from (read() for _, read in self._image_batches())

    def deferred(self) -> Iterator[Deferred]:
        """Yields the samples so that other threads can decode the images. `digest` then need not read any again."""
        digests = []
        for feeds in chain(*self._arrays):
            digests.append(_digest(feeds))
            yield Deferred(int.from_bytes(digests[-1]), feeds.copy)
        self._array_digests = digests
        for images, read in self._image_batches():
            yield Deferred(sum(int.from_bytes(self._image_digest(image)) for image in images), read)

    def digest(self) -> str:
        """Digests the samples alone: not their names, their order, or how arrays are spread over files and compressed.

        An image counts by its bytes, since decoders differ in the last bit.
        """
        parts = [*(self._array_digests or map(_digest, chain(*self._arrays))), *map(self._image_digest, self._images)]
        return hashlib.sha256(b"".join(sorted(parts))).hexdigest()

    def _image_batches(self) -> Iterator[tuple[list[Path], Callable[[], Arrays]]]:
        if preprocessor := self._preprocessor:
            images = cycle(self._images)  # the first images fill up the last batch
            for _ in self._batch_starts():
                batch = list(islice(images, preprocessor.batch))
                yield batch, partial(preprocessor.feeds, batch)

    def _batch_starts(self) -> range:
        return range(0, len(self._images), self._preprocessor.batch if self._preprocessor else 1)


def _digest(feeds: Arrays) -> bytes:
    digest = hashlib.sha256()
    for _, array in sorted(feeds.items()):
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.digest()


def _file_digest(path: Path) -> bytes:
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError as error:
        raise ModelError(f"{path}: the file cannot be read ({error.strerror}). Replace or remove it.") from error


def _files_in(path: Path) -> list[Path]:
    files = files_under(path) if path.is_dir() else [path]
    for file in files:
        require(file.is_file(), f"{file}: there is no such file or folder. {_FORMS}")
    return files
