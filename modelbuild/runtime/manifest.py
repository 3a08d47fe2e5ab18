"""The manifest beside an artifact: how its tensors correspond to the source model's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import ModelError
from modelbuild.spec.target import TargetOptions, target_spec

FORMAT = 1


@dataclass(frozen=True)
class Port:
    """A source tensor and its form in the artifact: `source.transpose(perm).reshape(artifact_shape)`."""

    name: str
    shape: Shape
    dtype: str
    artifact_name: str
    artifact_shape: Shape
    artifact_dtype: str
    perm: Shape

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        shapes: dict[str, Any] = {key: tuple(entry[key]) for key in ("shape", "artifact_shape", "perm")}
        return cls(**{**entry, **shapes})

    def to_artifact(self, tensor: Array) -> Array:
        fits = tensor.ndim == len(self.shape) and all(
            wanted in (size, -1) for size, wanted in zip(tensor.shape, self.shape, strict=True)
        )
        if not fits:
            raise ModelError(f"input {self.name!r} has shape {list(tensor.shape)}, expected {list(self.shape)}")
        return tensor.transpose(self.perm).reshape(self.artifact_shape).astype(self.artifact_dtype, copy=False)

    def to_source(self, tensor: Array) -> Array:
        permuted = tensor.reshape([self.shape[axis] for axis in self.perm])
        return permuted.transpose(np.argsort(self.perm).tolist()).astype(self.dtype, copy=False)


@dataclass(frozen=True)
class Manifest:
    target: str
    options: Mapping[str, Any]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    state: Mapping[str, str] = field(default_factory=dict)
    preprocess: Mapping[str, Any] | None = None
    # A source tensor that the artifact holds as equal parts of its last axis, and the ports of those parts.
    splits: Mapping[str, Sequence[str]] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)

    def with_parts(self, arrays: Arrays) -> Arrays:
        """Keys source tensors by port name: each split tensor in its parts, unless a part is given itself."""
        ports = {port.name for port in (*self.inputs, *self.outputs)}
        parts = {
            name: part
            for whole, names in self.splits.items()
            if whole in arrays
            for name, part in zip(names, np.array_split(arrays[whole], len(names), -1), strict=True)
        }
        return parts | {name: array for name, array in arrays.items() if name in ports or name not in self.splits}

    @property
    def target_options(self) -> TargetOptions:
        options: TargetOptions = target_spec(self.target).configure(self.options)
        return options

    def text(self) -> str:
        entries = asdict(self)
        entries["state"] = [{"input": read, "output": written} for read, written in self.state.items()]
        entries |= entries.pop("extras")
        return json.dumps({"format": FORMAT, **entries}, indent=2) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            entries = json.loads(path.read_bytes())
            if (version := entries.pop("format")) != FORMAT:
                raise ModelError(f"{path}: manifest format {version} needs a newer modelbuild")
            return cls(
                target=entries.pop("target"),
                options=entries.pop("options", {}),
                inputs=[Port.from_json(entry) for entry in entries.pop("inputs")],
                outputs=[Port.from_json(entry) for entry in entries.pop("outputs")],
                state={pair["input"]: pair["output"] for pair in entries.pop("state", [])},
                preprocess=entries.pop("preprocess", None),
                splits=entries.pop("splits", {}),
                extras=entries,
            )
        except OSError as error:
            raise ModelError(f"{path}: cannot read the manifest: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ModelError(f"{path}: not a modelbuild manifest ({error!r}). Build the artifact again.") from error


def manifest_path(artifact: Path) -> Path:
    return artifact.with_name(f"{artifact.name}.json")


@dataclass(frozen=True)
class LayerTable:
    """Maps an artifact's inner tensors to the source's. The table stays among the intermediate files."""

    ports: Sequence[Port]
    gains: Mapping[str, Any]  # the factors by which equalisation rescaled some tensors, in the source's layout

    def write(self, path: Path) -> None:
        path.write_bytes(json.dumps({"ports": list(map(vars, self.ports)), "gains": self.gains}).encode())

    @classmethod
    def read(cls, path: Path) -> Self:
        entries = json.loads(path.read_bytes())
        return cls([Port.from_json(entry) for entry in entries["ports"]], entries["gains"])
