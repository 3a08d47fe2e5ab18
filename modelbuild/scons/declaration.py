"""What one call of a builder has added to the build, for all that concerns its steps together."""

from functools import cached_property
from pathlib import Path

import SCons.Node.FS

from modelbuild.plan.step import Step
from modelbuild.scons.context import session
from modelbuild.scons.nodes import SConsNode


class Declaration:
    def __init__(self, sources: list[SConsNode]) -> None:
        self.steps: list[Step] = []
        self._sources = sources
        self._returned: list[SConsNode] = []

    def returns(self, nodes: list[SConsNode]) -> None:
        self._returned = nodes
        for node in nodes:
            node.attributes.modelbuild_declaration = self

    @property
    def is_uncached(self) -> bool:
        """`NoCache` on what a builder returns covers all of its steps, and whatever is built from that."""
        earlier = (getattr(node.attributes, "modelbuild_declaration", None) for node in self._sources)
        marked = any(node.nocache for node in (*self._returned, *self._sources))
        return marked or any(declaration.is_uncached for declaration in earlier if declaration)

    @cached_property
    def conflicts(self) -> dict[Path, str]:
        """The outputs that must be left alone. It is settled before any of the steps writes or removes a file."""
        from modelbuild.execution.guard import conflicts_of_plan

        return conflicts_of_plan(self.steps, session().digest_cache, _was_built)


def _was_built(path: Path) -> bool:
    stored = SCons.Node.FS.get_default_fs().File(str(path)).get_stored_info()
    return bool(getattr(stored.binfo, "bactsig", None))
