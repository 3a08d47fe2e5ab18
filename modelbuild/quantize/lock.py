"""Moving statistics between the fused graph, where they are measured and used, and the source model.

A lock speaks of the source's tensors, in the source's layouts, so it fits however a later release fuses them.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from modelbuild.base.arrays import Array, Shape
from modelbuild.graph import Graph, Value
from modelbuild.graph.shapes import inverse, permuted
from modelbuild.quantize.fingerprints import fingerprints
from modelbuild.quantize.statistics import DEVIATION_DIGITS, MEAN_DIGITS, Measurement, Statistics, measured_values

_NOISE = 1e-5  # of a channel's range: how far sums differ between CPUs, and between two fusions of one model


# For each of a model's sources and readers, the name and SHA-256 of each file that it stands for.
Listings: TypeAlias = Sequence[Sequence[tuple[str, str]]]


def source_digest(listings: Listings, options: Mapping[str, Any]) -> str:
    """Digests a model's files and the options that it is read with. Locks hold this, so the recipe may never change."""
    digests = sorted(digest for listing in listings for _, digest in listing)
    given = {name: value for name, value in options.items() if value is not None}
    return hashlib.sha256(json.dumps([digests, given], sort_keys=True).encode()).hexdigest()


class _View(NamedTuple):
    """A tensor that equals `base.transpose(perm)`."""

    base: Value
    perm: Shape

    @classmethod
    def of(cls, value: Value) -> Self:
        return cls(value, tuple(range(value.rank)))


class SourceGraph:
    """The frontend's graph, before any fusion, with the digest of the files and options that it came from."""

    def __init__(self, graph: Graph, digest: str) -> None:
        self._digest = digest
        self._fingerprints = fingerprints(graph)
        self._named = {value.label: value for value in self._fingerprints}
        self._outputs = [self._fingerprints[value] for value in graph.fetches]

    def lock(self, statistics: Statistics, fused: Graph) -> Statistics:
        """Returns the lock for statistics that were measured on `fused`."""
        tensors, views = {}, self._views(fused)
        for value, fingerprint in fingerprints(fused).items():
            if measurement := statistics.tensors.get(fingerprint):
                if view := views.get(value):
                    named = measurement._replace(name=view.base.label)
                    tensors[self._fingerprints[view.base]] = _along(named, view.perm)
                else:  # fusion made this tensor, so it counts only for as long as fusion makes the same
                    tensors[fingerprint] = measurement
        return Statistics({**statistics.settings, "source": self._digest, "outputs": self._outputs}, tensors)

    def is_locked_by(self, lock: Statistics) -> bool:
        """Tells whether the lock was written for these very files, or for a model that computes the same."""
        return self._has_same_files(lock) or set(self._outputs) <= {*lock.settings.get("outputs", ()), *lock.tensors}

    def measurements(self, lock: Statistics, fused: Graph) -> dict[Value, Measurement]:
        """Returns what the lock says of each tensor of `fused` that it knows."""
        by_name = {entry.name: entry for entry in lock.tensors.values()} if self._has_same_files(lock) else {}
        by_root: dict[Value, Measurement] = {}
        for value, fingerprint in self._fingerprints.items():
            entry = lock.tensors.get(fingerprint) or (None if value.is_anonymous else by_name.get(value.label))
            if entry and entry.fits(value):
                root = _untransposed(_View.of(value))
                by_root.setdefault(root.base, _along(entry, root.perm))
        found = by_fingerprint(lock, fused)
        views = self._views(fused)
        for value in measured_values(fused):
            if value in views and (root := _untransposed(views[value])).base in by_root:
                found.setdefault(value, _along(by_root[root.base], inverse(root.perm)))
        return found

    def _has_same_files(self, lock: Statistics) -> bool:
        return lock.settings.get("source") == self._digest

    def _views(self, fused: Graph) -> dict[Value, _View]:
        # Fusion leaves a tensor its name and notes how it has transposed it. A Transpose may follow a nameless one.
        views: dict[Value, _View] = {}
        for value in (*fused.feeds, *(result for node in fused for result in node.results)):
            base, (dims, perm) = self._named.get(value.label), value.origin
            if base is not None and not base.moved and base.dims == dims and permuted(dims, perm) == value.dims:
                root = _untransposed(_View.of(value))
                if root.base not in views or views[root.base].base.is_anonymous:
                    views[root.base] = _View(base, permuted(perm, inverse(root.perm)))
        return views


def by_fingerprint(lock: Statistics, graph: Graph) -> dict[Value, Measurement]:
    """Returns the lock's entries for the tensors that `graph` computes in just the way that it recorded."""
    return {value: lock.tensors[digest] for value, digest in fingerprints(graph).items() if digest in lock.tensors}


def confirmed(lock: Statistics, measured: Mapping[Value, Measurement]) -> dict[Value, Measurement]:
    """Returns the lock's entries by name if a new measurement bears out each of them, and otherwise none."""
    by_name = {entry.name: entry for entry in lock.tensors.values()}
    named = {value: entry for value in measured if (entry := by_name.get(value.label)) and entry.fits(value)}
    agreeing = {value: entry for value, entry in named.items() if _agree(entry, measured[value])}
    comparable = [value for value in named if not value.is_anonymous and named[value].axis == measured[value].axis]
    is_same_model = all(value in agreeing for value in comparable) and any(value.producer for value in agreeing)
    return agreeing if is_same_model else {}


def _agree(stored: Measurement, fresh: Measurement) -> bool:
    if stored.axis != fresh.axis:
        return False
    (low, high, *moments), (_, _, *fresh_moments) = np.transpose(stored.rows), np.transpose(fresh.rows)
    return all(
        (np.abs(old - new) <= _rounding(old, digits) + _NOISE * (high - low)).all()
        for old, new, digits in zip(moments, fresh_moments, (MEAN_DIGITS, DEVIATION_DIGITS), strict=True)
    )


def _rounding(written: Array, digits: int) -> Array:
    """Returns half a unit in the last digit."""
    return np.asarray(0.5 * 10 ** (np.floor(np.log10(np.maximum(np.abs(written), 1e-30))) + 1 - digits))


def _untransposed(view: _View) -> _View:
    """Returns the same tensor as a view of the earliest one that it only transposes or copies."""
    while node := view.base.made_by("Transpose", "Identity"):
        view = _View(node.operands[0], permuted(node.attrs.get("perm", range(view.base.rank)), view.perm))
    return view


def _along(measurement: Measurement, axes: Shape) -> Measurement:
    return measurement if measurement.axis is None else measurement._replace(axis=axes[measurement.axis])
