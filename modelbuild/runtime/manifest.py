"""The manifest beside an artifact: how its tensors correspond to the source model's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, Self

import numpy as np

from modelbuild.base.arrays import Array, Arrays, Shape
from modelbuild.base.errors import ModelError, listing
from modelbuild.base.frozen import frozen
from modelbuild.spec.target import TargetOptions, target_spec

FORMAT = 1


@frozen
class Valid:
    """Says how much of a padded output is real, where its length depends on the data."""

    axis: int  # in the source's layout
    artifact_name: str  # of the integer output that counts the real entries along it


@frozen
class Port:
    """A source tensor and its form in the artifact: `source.transpose(perm).reshape(artifact_shape)`."""

    name: str
    shape: Shape
    dtype: str
    artifact_name: str
    artifact_shape: Shape
    artifact_dtype: str
    perm: Shape
    valid: Valid | None = None

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        shapes: dict[str, Any] = {key: tuple(entry[key]) for key in ("shape", "artifact_shape", "perm")}
        return cls(**{**entry, **shapes, "valid": Valid(**entry["valid"]) if "valid" in entry else None})

    def as_json(self) -> dict[str, Any]:
        entry = {name: value for name, value in vars(self).items() if name != "valid"}
        return entry | {"valid": vars(self.valid)} if self.valid else entry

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


@frozen
class Manifest:
    """Describes an artifact, or one of its signatures."""

    target: str
    options: Mapping[str, Any]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    state: Mapping[str, str] = field(default_factory=dict)
    preprocess: Mapping[str, Any] | None = None
    # A source tensor that the artifact holds as equal parts of its last axis, and the ports of those parts.
    splits: Mapping[str, Sequence[str]] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)
    signature: str | None = None

    @property
    def source_outputs(self) -> list[Port]:
        """The outputs that the source has too, which are all but the counts of padded ones."""
        counts = {port.valid.artifact_name for port in self.outputs if port.valid}
        return [port for port in self.outputs if port.artifact_name not in counts]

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
        return manifest_text([self])

    def _interface(self) -> dict[str, Any]:
        return {
            "inputs": [port.as_json() for port in self.inputs],
            "outputs": [port.as_json() for port in self.outputs],
            "state": [{"input": read, "output": written} for read, written in self.state.items()],
            "preprocess": self.preprocess,
            "splits": self.splits,
            **self.extras,
        }

    @classmethod
    def read(cls, path: Path, signature: str | None = None) -> Self:
        """Reads the description of one signature, by default the first."""
        found = {manifest.signature: manifest for manifest in cls.read_all(path)}
        if signature and signature not in found:
            known = f"its signatures are {listing(filter(None, found))}" if any(found) else "it names none"
            raise ModelError(f"{path}: the artifact has no signature {signature!r}; {known}")
        return found[signature] if signature else next(iter(found.values()))

    @classmethod
    def read_all(cls, path: Path) -> list[Self]:
        try:
            entries = json.loads(path.read_bytes())
            if (version := entries.pop("format")) != FORMAT:
                raise ModelError(f"{path}: manifest format {version} needs a newer modelbuild")
            target, options = entries.pop("target"), entries.pop("options", {})
            return [
                cls(
                    target=target,
                    options=options,
                    inputs=[Port.from_json(entry) for entry in interface.pop("inputs")],
                    outputs=[Port.from_json(entry) for entry in interface.pop("outputs")],
                    state={pair["input"]: pair["output"] for pair in interface.pop("state", [])},
                    preprocess=interface.pop("preprocess", None),
                    splits=interface.pop("splits", {}),
                    extras=interface,
                    signature=signature,
                )
                for signature, interface in (entries.get("signatures") or {None: entries}).items()
            ]
        except OSError as error:
            raise ModelError(f"{path}: cannot read the manifest: {error.strerror}") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ModelError(f"{path}: not a modelbuild manifest ({error!r}). Build the artifact again.") from error


def manifest_text(described: Sequence[Manifest]) -> str:
    """Returns the file for all the signatures of one artifact. Its top level describes the first."""
    first = described[0]
    entries = {"format": FORMAT, "target": first.target, "options": first.options, **first._interface()}
    if first.signature:
        entries["signatures"] = {manifest.signature: manifest._interface() for manifest in described}
    return json.dumps(entries, indent=2) + "\n"


def subject(artifact: Path, target: str, signature: str | None) -> str:
    """Returns what a message calls an artifact, or one signature of it."""
    return f"{f'the signature {signature!r} of ' if signature else ''}the {target} artifact {artifact.name}"


def manifest_path(artifact: Path) -> Path:
    return artifact.with_name(f"{artifact.name}.json")


@frozen
class LayerTable:
    """Maps an artifact's inner tensors to the source's. The table stays among the intermediate files."""

    ports: Sequence[Port]
    gains: Mapping[str, Any]  # the factors by which equalisation rescaled some tensors, in the source's layout
    float_layers: Sequence[str] = ()  # that accuracy control returned to float

    def write(self, path: Path) -> None:
        path.write_bytes(json.dumps({**vars(self), "ports": list(map(Port.as_json, self.ports))}).encode())

    @classmethod
    def read(cls, path: Path) -> Self:
        entries = json.loads(path.read_bytes())
        return cls([Port.from_json(entry) for entry in entries["ports"]], entries["gains"], entries["float_layers"])
