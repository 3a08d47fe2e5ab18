"""The release archive: writing it with the same bytes everywhere, and verifying it."""

import hashlib
import json
import re
import stat
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from io import BufferedIOBase
from itertools import pairwise
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any, cast
from zipfile import BadZipFile, ZipFile, ZipInfo

from modelbuild.base.errors import ModelError
from modelbuild.formats.protobuf import wire
from modelbuild.version import __version__

SUMS, PROVENANCE = "SHA256SUMS", "provenance.intoto.json"
FORMAT = 1

_BUILD_TYPE = "urn:modelbuild:release:"  # and the format
_UNIX = 3
_SUM_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")
_LARGEST_LISTING = 1 << 26


def write(archive: Path, members: Mapping[str, memoryview], parameters: Mapping[str, Any], sources: list[Any]) -> None:
    """`parameters` and `sources` are the provenance's external parameters and resolved dependencies."""
    for name in members:
        if name in (SUMS, PROVENANCE) or not name.isprintable() or "\\" in name:
            raise ModelError(f"a release cannot hold a file called {name!r}")
    digests = {name: hashlib.sha256(members[name]).hexdigest() for name in sorted(members)}
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [descriptor(name, digest) for name, digest in digests.items()],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": f"{_BUILD_TYPE}{FORMAT}",
                "externalParameters": parameters,
                "resolvedDependencies": sources,
            },
            "runDetails": {"builder": {"id": "urn:modelbuild", "version": {"modelbuild": __version__}}},
        },
    }
    provenance = f"{json.dumps(statement, indent=2)}\n".encode()
    digests[PROVENANCE] = hashlib.sha256(provenance).hexdigest()
    contents: dict[str, bytes | memoryview] = {**members, PROVENANCE: provenance, SUMS: _sums_text(digests)}
    _pack(archive, ((name, contents[name]) for name in (*digests, SUMS)))


def _pack(archive: Path | IO[bytes], members: Iterable[tuple[str, bytes | memoryview]]) -> None:
    """Members are stored, not deflated, since builds of zlib differ in the bytes that they make."""
    with ZipFile(archive, "w") as zipped:
        for name, content in members:
            entry = ZipInfo(name)
            entry.create_system, entry.external_attr = _UNIX, (stat.S_IFREG | 0o644) << 16
            zipped.writestr(entry, content)


def _sums_text(digests: Mapping[str, str]) -> bytes:
    return "".join(f"{digest}  {name}\n" for name, digest in digests.items()).encode()


def descriptor(name: str, sha256: str) -> dict[str, Any]:
    """A file, as in-toto describes one."""
    return {"name": name, "digest": {"sha256": sha256}}


def verify(archive: Path) -> tuple[list[str], list[str]]:
    """The names of an archive's files, and whatever disagrees with its sums or its provenance."""
    try:
        with ZipFile(archive) as zipped:
            names = zipped.namelist()
            listed, subjects = _sums(zipped), _subjects(zipped)
            found = {name: _digest(zipped, name) for name in names if name != SUMS}
    except (BadZipFile, EOFError, LZMAError, OSError, OverflowError, RuntimeError, ValueError, zlib.error) as error:
        raise ModelError(f"{archive} is not a whole zip file: {error}") from error
    except ModelError as error:
        raise ModelError(f"{archive}: {error}") from error
    faults = [f"{name!r} is in the archive {count} times" for name, count in Counter(names).items() if count > 1]
    faults += _disagreements(found, listed, SUMS)
    faults += _disagreements({name: found[name] for name in found if name != PROVENANCE}, subjects, PROVENANCE)
    if not faults and not _is_as_packed(archive, listed):
        faults.append(
            "the files match, but bytes around them differ: the archive was packed again, or something was added"
        )
    return names, faults


def _is_as_packed(archive: Path, digests: Mapping[str, str]) -> bool:
    """Sums do not cover a zip file's headers, comments and gaps. Packing is reproducible, so that covers them."""
    ordered = {name: digests[name] for name in sorted(digests, key=lambda name: (name == PROVENANCE, name))}
    with ZipFile(archive) as zipped:
        entries = zipped.infolist()
    if [entry.filename for entry in entries] != [*ordered, SUMS]:
        return False
    content = wire.mapped(archive)
    members: list[tuple[str, bytes | memoryview]] = [
        (entry.filename, content[following.header_offset - entry.file_size : following.header_offset])
        for entry, following in pairwise(entries)
    ]
    again = _Outline()
    _pack(cast(IO[bytes], again), [*members, (SUMS, _sums_text(ordered))])
    return again.size == len(content) and all(
        content[at : at + len(piece)] == piece for at, piece in again.pieces.items()
    )


class _Outline:
    """A file that keeps what is written to it by position, except for views of the archive's own members."""

    def __init__(self) -> None:
        self.pieces: dict[int, bytes] = {}
        self.size = self._position = 0

    def write(self, piece: bytes | memoryview) -> int:
        if piece and isinstance(piece, bytes):
            self.pieces[self._position] = piece
        self._position += len(piece)
        self.size = max(self.size, self._position)
        return len(piece)

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def flush(self) -> None:
        pass


def _disagreements(found: Mapping[str, str | None], claimed: Mapping[str, str], claimant: str) -> list[str]:
    return [
        *(f"{name!r} is missing, though {claimant} lists it" for name in claimed if name not in found),
        *(f"{name!r} is not listed in {claimant}" for name in found if name not in claimed),
        *(f"{name!r} does not match {claimant}" for name in found if claimed.get(name, found[name]) != found[name]),
    ]


def _digest(zipped: ZipFile, name: str) -> str | None:
    try:
        with zipped.open(name) as member:
            return hashlib.file_digest(cast(BufferedIOBase, member), "sha256").hexdigest()
    except BadZipFile:
        return None  # its own checksum is wrong already


def _listing(zipped: ZipFile, name: str) -> str:
    if name not in zipped.namelist() or zipped.getinfo(name).file_size > _LARGEST_LISTING:
        raise ModelError(f"the archive is not a release, since it has no {name}")
    return zipped.read(name).decode()


def _sums(zipped: ZipFile) -> dict[str, str]:
    lines = [_SUM_LINE.fullmatch(line) for line in _listing(zipped, SUMS).splitlines()]
    if not all(lines):
        raise ModelError(f"line {lines.index(None) + 1} of {SUMS} is not a digest and a name")
    return {line[2]: line[1] for line in lines if line}


def _subjects(zipped: ZipFile) -> dict[str, str]:
    try:
        statement = json.loads(_listing(zipped, PROVENANCE))
        written_as = int(statement["predicate"]["buildDefinition"]["buildType"].removeprefix(_BUILD_TYPE))
        subjects = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(f"{PROVENANCE} is not the provenance of a release") from error
    if written_as > FORMAT:
        raise ModelError(f"release format {written_as} needs a newer modelbuild")
    return subjects
