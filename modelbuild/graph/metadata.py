"""What one step tells the later ones about a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class GraphMetadata:
    """Every field is JSON, and is kept in the graph's file."""

    frontend: str = ""  # that read the source
    channels_last: bool = False  # the layout of the source's images
    rounds_to_half: bool = False  # whether the source computes in float16 anywhere, though the graph does not
    constants: Mapping[str, Any] = field(default_factory=dict)  # inputs bound at build time; a reference needs them too
    trained_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of tensors at which it was cut
    batch_fixed: str | None = None  # why the batch could not stay dynamic
    batch_required: bool = False  # whether the user asked for a dynamic batch
    gains: Mapping[str, Any] = field(default_factory=dict)  # that equalisation gave each tensor's channels
    input_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # as the user declared them
    images: Mapping[str, Sequence[int]] = field(default_factory=dict)  # NCHW ports that the app exchanges as NHWC
