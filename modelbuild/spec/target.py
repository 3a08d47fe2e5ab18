"""What a target states about itself, in `targets/<name>/spec.py`."""

from collections.abc import Callable, Mapping
from dataclasses import field
from importlib import import_module
from typing import Any, Generic, Protocol, TypeVar

from modelbuild.base.frozen import frozen_by_identity
from modelbuild.spec.options import Table, Values, table_of
from modelbuild.spec.precision import Precision


class TargetOptions(Protocol):
    """A frozen dataclass whose fields are made by `option`. A target with one precision states it as a `ClassVar`."""

    @property
    def precision(self) -> Precision: ...


OptionsT = TypeVar("OptionsT", bound=TargetOptions)


@frozen_by_identity
class TargetSpec(Generic[OptionsT]):
    """A target's builder, flags, option table, column of `modelbuild ops` and step names all follow from this."""

    name: str  # of its folder, and for `--to`
    builder: str
    runtime: str  # in a few words, for the docs
    suffixes: tuple[str, ...]  # of the files that its runtime loads, the main one first
    options: type[OptionsT]
    variants: Mapping[str, OptionsT]  # by title: the options under which it takes other operators
    dynamic_batch: Callable[[OptionsT], bool] = lambda options: False
    frontend_options: Callable[[OptionsT], Values] = lambda options: {}  # further fields of the frontend's request
    rounds_unpredictably: Callable[[OptionsT], bool] = lambda options: False  # on a device, as a GPU's driver may
    loads_in_unity: bool = False
    keeps_dynamic_range: bool = False  # whether a dynamic-range source's products still round their inputs
    has_signatures: bool = False  # whether one artifact can hold several models, each under a name
    narrows: str | None = None  # the target whose loader recognizes this one's files too
    # The options that only its `compiler.py` reads. Artifacts that differ in no others share every earlier step.
    compiler_options: tuple[str, ...] = ()
    # For a precision, the one that a failed check tries, to advise it.
    wider: Mapping[Precision, Precision] = field(default_factory=dict)

    @property
    def table(self) -> Table:
        return table_of(self.options)

    def configure(self, values: Values) -> OptionsT:
        """Returns typed options for their JSON form. Any that is missing has its default, and others are ignored."""
        given = {name: option.kind.typed(values[name]) for name, option in self.table.items() if name in values}
        return self.options(**given)

    def as_json(self, options: OptionsT) -> dict[str, Any]:
        return {name: option.kind.plain(getattr(options, name)) for name, option in self.table.items()}


def target_spec(name: str) -> TargetSpec[Any]:
    """Imports one target's spec, so that a step is signed against no other."""
    spec: TargetSpec[Any] = import_module(f"modelbuild.targets.{name}.spec").SPEC
    return spec
