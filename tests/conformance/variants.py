"""Every variant of every target in each precision that it offers, read from the specs alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pytest

from modelbuild.base.errors import ModelError, UsageError
from modelbuild.plan.catalog import TARGETS
from modelbuild.runtime.running import loader_of
from modelbuild.spec.kinds import Unfit
from modelbuild.spec.precision import PRECISIONS
from modelbuild.spec.target import TargetOptions, TargetSpec
from modelbuild.targets.protocol import target_named


@dataclass(frozen=True)
class Variant:
    title: str
    spec: TargetSpec
    options: TargetOptions

    @cached_property
    def listed(self):
        """The operators that `modelbuild ops` lists for these options."""
        return target_named(self.spec.name).operators(self.options)


def variants_of(spec) -> Iterator[Variant]:
    titles = {options: title for title, options in spec.variants.items()}
    for title, options in spec.variants.items():
        for name in PRECISIONS if "precision" in spec.table else ():
            with suppress(Unfit, UsageError):  # the target, or this variant of it, does not offer that precision
                precision = spec.table["precision"].kind.accept(name)
                titles.setdefault(spec.configure(spec.as_json(options) | {"precision": precision}), f"{title} {name}")
    return (Variant(title, spec, options) for options, title in titles.items())


def _as_param(variant):
    """Skips a variant whose runtime is an extra that is not installed."""
    try:
        loader_of(variant.spec.name).runtime()
    except ModelError as error:
        return pytest.param(variant, marks=pytest.mark.skip(str(error)))
    return variant


VARIANTS = [variant for spec in TARGETS.values() for variant in variants_of(spec)]
every_variant = pytest.mark.parametrize(
    "variant", list(map(_as_param, VARIANTS)), ids=lambda variant: variant.title.replace(" ", "_")
)
