"""Which of an artifact's inner tensors is which of the source's. It stays among the intermediates."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from modelbuild.runtime.manifest import Port


@dataclass(frozen=True)
class LayerTable:
    ports: Sequence[Port]
    gains: Mapping[str, Any]  # the factors by which equalisation rescaled some tensors, in the source's layout

    def write(self, path: Path) -> None:
        path.write_bytes(json.dumps({"ports": list(map(vars, self.ports)), "gains": self.gains}).encode())

    @classmethod
    def read(cls, path: Path) -> Self:
        entries = json.loads(path.read_bytes())
        return cls([Port.from_json(entry) for entry in entries["ports"]], entries["gains"])
