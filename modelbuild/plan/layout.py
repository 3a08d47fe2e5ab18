"""Where the files of one artifact lie."""

from dataclasses import dataclass
from pathlib import Path

from modelbuild.plan.step import extended


@dataclass(frozen=True)
class Layout:
    """An artifact's files around one stem: where it is written and checked, or where it is published."""

    stem: Path
    suffixes: tuple[str, ...]

    @property
    def files(self) -> tuple[Path, ...]:
        """What the runtime loads, the main file first."""
        return tuple(extended(self.stem, suffix) for suffix in self.suffixes)

    @property
    def manifest(self) -> Path:
        return self.beside(".json")

    @property
    def report(self) -> Path:
        return self.beside(".check.json")

    def beside(self, suffix: str) -> Path:
        """A file named after the main one, which keeps two targets of one stem apart."""
        return extended(self.stem, self.suffixes[0] + suffix)
