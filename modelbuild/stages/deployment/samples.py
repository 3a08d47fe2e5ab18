"""A deployment file's validation inputs, as samples for the check."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np

from modelbuild.shipping.validation_data import read_tensor


def run(*, data: Sequence[Path], samples: Path, inputs: Sequence[Mapping[str, Any]]) -> None:
    with ZipFile(samples, "w") as archive:  # not np.savez, which takes names as keywords
        for file, tensor in zip(data, inputs, strict=True):
            with archive.open(ZipInfo(f"{tensor['name']}.npy"), "w") as member:
                np.save(member, read_tensor(file, tensor).transpose(tensor["source_order"])[None])
