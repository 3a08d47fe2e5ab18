"""An artifact cut after each operator, for finding the first that a real device gets wrong."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.execution import guard
from modelbuild.execution.atomic_outputs import AtomicOutputs
from modelbuild.execution.digest_cache import sha256
from modelbuild.formats.protobuf import wire
from modelbuild.plan.markers import UNMARKED
from modelbuild.runtime import running
from modelbuild.runtime.detection import files_of
from modelbuild.targets.protocol import target_named

_LISTING = ".modelbuild.cuts"
_LONGEST_STEM = 100
_FEWEST_CUTS = 4
_LEAST_ROOM = 1 << 18  # bytes


def write_cuts(artifact: Path, target: str, folder: Path, also_read: Iterable[Path] = ()) -> int:
    """Writes the cuts and counts them. They share any weight file."""
    main, *weights = files_of(artifact)
    running.load(main, target)  # a damaged file is refused here, with its name
    cut = target_named(target).cuts
    if cut is None:
        raise ModelError(f"{main}: a {target} artifact is compiled as a whole, and so cannot be cut")
    taken = {main.stem.lower()}
    cuts = {
        folder / f"{_file_stem(name, taken)}{main.suffix}": content
        for name, content in cut(main, _most_cuts(main, weights))
    }
    files: dict[Path, bytes | memoryview] = dict(cuts)
    for path in weights:
        if folder.resolve() != path.parent.resolve():
            files[folder / path.name] = wire.mapped(path)
    index = target_named(target).cut_index({path.name: content for path, content in cuts.items()})
    files |= {folder / name: content for name, content in index.items()}
    _write(files, folder / _LISTING, [main, *weights, *also_read])
    return len(cuts)


def _write(files: Mapping[Path, bytes | memoryview], listing: Path, inputs: Sequence[Path]) -> None:
    # A cut has no manifest, so a listing of digests tells a later run which files it may replace.
    known = set(listing.read_bytes().split()) if listing.is_file() else set()
    guard.protect(dict.fromkeys(files, UNMARKED), inputs, was_built=lambda path: sha256(path).encode() in known)
    digests = known | {hashlib.sha256(content).hexdigest().encode() for content in files.values()}
    contents = {**files, listing: b"\n".join(sorted(digests))}
    with AtomicOutputs(list(contents)) as outputs:
        for path, content in contents.items():
            outputs.paths[path].write_bytes(content)
        outputs.commit()


def _most_cuts(main: Path, weights: Sequence[Path]) -> int:
    # Each cut repeats all that comes before it, so their number is bounded and their size stays linear.
    room = max(_LEAST_ROOM, 2 * sum(path.stat().st_size for path in (main, *weights)))
    return max(_FEWEST_CUTS, room // main.stat().st_size)


def _file_stem(name: str, taken: set[str]) -> str:
    """Returns a name that stays in the folder, and is distinct even where letter case is ignored."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)[-_LONGEST_STEM:]
    while stem.lower() in taken:
        stem += "_"
    taken.add(stem.lower())
    return stem
