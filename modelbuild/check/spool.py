"""Sequences of named tensors that are kept in a file, so that memory does not grow with their length."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from modelbuild.base.arrays import Arrays


def write_tensors(stream: IO[bytes], tensors: Arrays) -> None:
    """Appends one record: a line with each tensor's name, type and shape, then the bytes of each."""
    stream.write(json.dumps([(name, each.dtype.str, each.shape) for name, each in tensors.items()]).encode() + b"\n")
    stream.writelines(tensor.tobytes() for tensor in tensors.values())


def read_tensors(stream: IO[bytes]) -> Iterator[Arrays]:
    """Yields each record that `write_tensors` appended."""
    while header := stream.readline():
        tensors = {name: np.empty(shape, dtype) for name, dtype, shape in json.loads(header)}
        for tensor in tensors.values():
            tensor.reshape(-1)[:] = np.frombuffer(stream.read(tensor.nbytes), tensor.dtype)
        yield tensors


class Spool:
    """Writes records to `path` once, and reads them back on each pass."""

    def __init__(self, path: Path, records: Iterable[Arrays]) -> None:
        self._path = path
        with path.open("wb") as file:
            for record in records:
                write_tensors(file, record)

    def __iter__(self) -> Iterator[Arrays]:
        with self._path.open("rb") as file:
            yield from read_tensors(file)
