"""What a source format states about itself, in `frontends/<name>/spec.py`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from importlib import import_module
from pathlib import Path

from modelbuild.base.frozen import frozen_by_identity

TEXT_START = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*)*+"  # what may come before the first field of a text protobuf


@frozen_by_identity
class Preparation:
    """A step before the frontend, which calls `prepare` in the folder's `preparation.py` to write one file.

    If that fails, `modelbuild inspect` calls `open_unprepared` there.
    """

    step: str  # as a build prints it
    suffix: str  # of that file
    is_needed: Callable[[Path], bool]  # for a file or a folder, which another builder may have yet to generate


@frozen_by_identity
class SourceSpec:
    """How a source format's files are found and told apart."""

    name: str  # of its folder
    title: str
    recognizes: Callable[[memoryview], bool]  # one file's bytes, which may be truncated or damaged
    suffixes: tuple[str, ...] = ()  # by which `modelbuild init` finds a model of one file
    find_others: Callable[[Path], Iterable[list[Path]]] = lambda folder: ()  # models that are a folder or several files
    most_files: int = 1
    narrows: str | None = None  # the format that recognizes this one's files too
    written_by: str | None = None  # the target whose loader takes this format's files for artifacts
    channels_last: bool = False  # the layout of its images
    companions: Callable[[Path], Sequence[str]] = lambda file: ()  # files or folders beside it, by its content alone
    has_signatures: bool = False  # whether its `open_model` takes `signature`, to choose among a file's several graphs
    may_pass_2_gib: bool = False  # whether a file can be larger than protobuf allows
    dequantizes_weights: bool = False  # whether its reference runs dynamic-range products in float, and so is exact
    why_no_reference: str | None = None  # for a format whose folder has no `reference.py`
    preparation: Preparation | None = None
    # For an import that pip names otherwise, a pattern of those names.
    distributions: Mapping[str, str] = field(default_factory=dict)


def source_spec(name: str) -> SourceSpec:
    """Imports one format's spec, so that a step is signed against no other."""
    spec: SourceSpec = import_module(f"modelbuild.frontends.{name}.spec").SPEC
    return spec
