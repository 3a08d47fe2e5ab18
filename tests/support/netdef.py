"""Emitting a graph as a NetDef, and reading the files back."""

from dataclasses import dataclass
from pathlib import Path

from modelbuild.formats.mace import format
from modelbuild.fusion.passes import fuse
from modelbuild.runtime.manifest import Manifest
from modelbuild.runtime.running import run_as_source
from modelbuild.targets.netdef import loader
from modelbuild.targets.netdef.target import TARGET


@dataclass
class Emitted:
    path: Path
    manifest: Manifest
    layers: list

    @property
    def net(self):
        return format.read(self.path.read_bytes()).nets[0]

    @property
    def types(self):
        return [operator.type for operator in self.net.op]

    @property
    def program(self):
        return loader.load(self.path)

    def run(self, feeds):
        return run_as_source(self.program, self.manifest, feeds)


def emit(graph, folder, *, fused=True, **options):
    """The graph is used up."""
    artifact = TARGET.emit(fuse(graph) if fused else graph, TARGET.spec.configure(options))
    for name, chunks in zip(["model.pb", "model.data"], artifact.files, strict=True):
        (folder / name).unlink(missing_ok=True)  # an earlier program may still have it mapped
        (folder / name).write_bytes(b"".join(chunks))
    manifest = Manifest("netdef", options, artifact.inputs, artifact.outputs, artifact.state)
    return Emitted(folder / "model.pb", manifest, list(artifact.layers))
