"""One call of a stage."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from modelbuild.base.errors import UsageError
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import Language
from modelbuild.plan.markers import Marker

Files: TypeAlias = Mapping[str, Path | tuple[Path, ...] | None]

# The one stage with no module: it copies the input `files` to the output `copies`, silently and uncached.
PUBLISH = "publish"


class Product(NamedTuple):
    """An artifact in its place, for the line that tells users of it."""

    files: tuple[Path, ...]  # that the runtime loads, the main file first
    sources: tuple[Path, ...]
    report: Path | None  # the check file, if it is checked


@frozen
class Step:
    """A call of `modelbuild.stages.<stage>.run`, whose keywords are the inputs, the outputs and the options.

    Paths are absolute. The stage gets a list for each tuple. An input may be a folder, and then every visible file
    in it counts; an output never is.
    """

    name: str  # as a build prints it
    stage: str
    inputs: Files
    outputs: Files
    options: Mapping[str, Any] = field(default_factory=dict)  # JSON
    local: bool = False  # it uses a device on this machine, so it runs on no cluster and beside no other such step
    subject: Path | None = None  # the user's file that messages are about, since intermediates hold no paths
    models: tuple[Path, ...] = ()  # the inputs that may keep weights or modules in files beside them
    source: tuple[Path, ...] = ()  # the files whose content decides the option `frontend` when the step is signed
    listed: tuple[Path, ...] = ()  # the inputs whose files' names and digests the stage gets as `listings`
    may_lack: tuple[Path, ...] = ()  # the inputs whose absence the stage explains better than the driver can
    evidence: Path | None = None  # where the first output goes if the stage wrote it and then failed
    obsoletes: tuple[Path, ...] = ()  # what other options would have left, and success removes
    markers: Mapping[Path, Marker] = field(default_factory=dict)  # for each of its files outside the work folder
    precious: bool = False  # its outputs are kept in version control, so no failure removes them
    volatile: bool = False  # it reads what no signature covers, so every build runs it and no cache holds it
    product: Product | None = None  # the artifact that it puts in place
    language: Language | None = field(default=None, compare=False)  # of its messages, if not the driver's own
    secrets: Mapping[str, str] = field(default_factory=dict, compare=False)  # options that are never signed or shipped

    @property
    def title(self) -> str:
        """Names it by a file that it writes, since the steps of several artifacts may have one subject."""
        return f"{self.name} {self.output_paths[0].name}"

    @property
    def module(self) -> str:
        return f"modelbuild.stages.{self.stage}"

    @property
    def folders(self) -> tuple[str, ...]:
        """A stage that is told a frontend or a target depends on the code in that folder, and in no other."""
        targets = self.options.get("targets") or [self.options.get("target")]
        named = [("frontends", self.options.get("frontend")), *(("targets", target) for target in targets)]
        return tuple(f"{package}.{name}" for package, name in named if name)

    @property
    def input_paths(self) -> list[Path]:
        return list(_flattened(self.inputs))

    @property
    def output_paths(self) -> list[Path]:
        return list(_flattened(self.outputs))


def publish(
    copies: Mapping[Path, Path],
    markers: Mapping[Path, Marker],
    *,
    after: tuple[Path, ...] = (),
    obsoletes: tuple[Path, ...] = (),
    product: Product | None = None,
) -> Step:
    """The step that puts finished files where users look for them, once the files in `after` exist too."""
    files = {"files": tuple(copies), "after": after}
    outputs = {"copies": tuple(copies.values())}
    return Step("Publish", PUBLISH, files, outputs, obsoletes=obsoletes, markers=markers, product=product)


def dependents(first: Step, steps: Sequence[Step]) -> Iterator[Step]:
    """Yields those of `steps`, which are in running order, that read what `first` writes, directly or not."""
    affected = set(first.output_paths)
    for step in steps:
        if not affected.isdisjoint(step.input_paths):
            affected.update(step.output_paths)
            yield step


def published_by(steps: Iterable[Step]) -> list[Path]:
    """Lists the published files that are stale if these steps cannot run."""
    publishing = (step for step in steps if step.stage == PUBLISH and not step.precious)
    return [path for step in publishing for path in (*step.output_paths, *step.obsoletes)]


def sources_of(steps: Sequence[Step]) -> set[Path]:
    """The inputs that no earlier step writes. Raises if a later one would."""
    sources: set[Path] = set()
    written: set[Path] = set()
    for step in steps:
        sources |= set(step.input_paths) - written
        written.update(step.output_paths)
    if overwritten := sources & written:
        raise UsageError(f"{min(overwritten)} would be written over its own source")
    return sources


def extended(stem: Path, suffix: str) -> Path:
    """The stem with a suffix added. Unlike `Path.with_suffix`, it keeps a dot in the stem."""
    return stem.with_name(stem.name + suffix)


def stem_of(target: Path, *suffixes: str) -> Path:
    """A target as users write it, with or without its suffix, as a stem."""
    suffix = next((suffix for suffix in suffixes if target.name.endswith(suffix)), "")
    return target.with_name(target.name.removesuffix(suffix) or target.name)


def _flattened(files: Files) -> Iterator[Path]:
    for entry in files.values():
        if isinstance(entry, tuple):
            yield from entry
        elif entry is not None:
            yield entry
