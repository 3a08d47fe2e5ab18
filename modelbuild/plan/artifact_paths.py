"""Where the files of one artifact lie."""

from functools import cached_property
from pathlib import Path

from modelbuild.base.frozen import frozen
from modelbuild.plan.markers import CHECK_FILE, MANIFEST, PRODUCER, Marker, marked
from modelbuild.plan.step import extended

PARTS = ("graph", "weights")  # an artifact's files, as C symbols name them


@frozen
class ArtifactPaths:
    """An artifact's files around one stem: where it is written and checked, or where it is published."""

    stem: Path
    suffixes: tuple[str, ...]

    @cached_property
    def files(self) -> tuple[Path, ...]:
        """What the runtime loads, the main file first."""
        return tuple(extended(self.stem, suffix) for suffix in self.suffixes)

    @cached_property
    def manifest(self) -> Path:
        return self.beside(".json")

    @cached_property
    def report(self) -> Path:
        return self.beside(".check.json")

    @cached_property
    def markers(self) -> dict[Path, Marker]:
        """The manifest vouches for a file that names no producer, as MACE's cannot."""
        manifest = Marker(self.manifest, MANIFEST)
        files = {file: Marker(file, PRODUCER, manifest) for file in self.files}
        return files | {self.manifest: manifest} | marked(CHECK_FILE, self.report)

    def beside(self, suffix: str) -> Path:
        """A file named after the main one, which keeps two targets of one stem apart."""
        return extended(self.stem, self.suffixes[0] + suffix)
