"""The samples in a list of files and folders."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from modelbuild.base.arrays import Arrays
from modelbuild.base.errors import ModelError, listing, require
from modelbuild.base.files import files_under
from modelbuild.graph import Graph
from modelbuild.graph.shapes import at_batch
from modelbuild.quantize.samples.arrays import ARRAY_SUFFIXES, ArrayFile, SampleInput
from modelbuild.quantize.samples.images import IMAGE_SUFFIXES, Preprocessor
from modelbuild.quantize.samples.pixel_range import PixelRange

_FORMS = "Samples are .npz or .npy files, or images, or a folder of those."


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
        if not len(self):
            others = f", only {listing(file.name for file in self.skipped[:5])}" if self.skipped else ""
            raise ModelError(f"{', '.join(map(str, paths))}: there are no samples{others}. {_FORMS}")

    def __len__(self) -> int:
        return sum(map(len, self._arrays)) + len(self._batch_starts())

    def __iter__(self) -> Iterator[Arrays]:
        return (read() for read in self.readers())

    def readers(self) -> Iterator[Callable[[], Arrays]]:
        """Yields a function that returns each sample, so that other threads can decode the images."""
        for file in self._arrays:
            yield from (feeds.copy for feeds in file)
        if preprocessor := self._preprocessor:
            images = cycle(self._images)  # the first images fill up the last batch
            for _ in self._batch_starts():
                yield partial(preprocessor.feeds, list(islice(images, preprocessor.batch)))

    def digest(self) -> str:
        """Digests the samples alone: not their names, their order, or how arrays are spread over files and compressed.

        An image counts by its bytes, since decoders differ in the last bit.
        """
        parts = [_digest(feeds) for file in self._arrays for feeds in file]
        parts += [hashlib.sha256(image.read_bytes()).digest() for image in self._images]
        return hashlib.sha256(b"".join(sorted(parts))).hexdigest()

    def _batch_starts(self) -> range:
        return range(0, len(self._images), self._preprocessor.batch if self._preprocessor else 1)


def _digest(feeds: Arrays) -> bytes:
    digest = hashlib.sha256()
    for _, array in sorted(feeds.items()):
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.digest()


def _files_in(path: Path) -> list[Path]:
    files = files_under(path) if path.is_dir() else [path]
    for file in files:
        require(file.is_file(), f"{file}: there is no such file or folder. {_FORMS}")
    return files
