"""What the user asks of a model: where it starts and ends, and what is bound at build time."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Self

from modelbuild.base.errors import ModelError, UsageError, listing
from modelbuild.base.frozen import frozen
from modelbuild.base.mentions import mention
from modelbuild.frontends.source import SourceModel


@frozen
class Request:
    """Holds names as the user wrote them. `profile` sets the last four, which apply if the model has such tensors."""

    inputs: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    outputs_matching: str | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    state: Mapping[str, str] = field(default_factory=dict)
    taken_for_nhwc: Sequence[str] = ()  # the inputs whose layout a deployment file does not state
    optional_outputs: Sequence[str] = ()
    optional_constants: Mapping[str, Any] = field(default_factory=dict)
    optional_state: Mapping[str, str] = field(default_factory=dict)
    keep_constants: bool = False

    def settled(self, model: SourceModel) -> Self:
        """Returns the request with every output listed and nothing optional, once its names are found in the model."""
        _check_names(model, "inputs", self.inputs, model.inputs())
        _check_names(model, "constants", self.constants, model.inputs())
        _check_names(model, "state", self.state, model.inputs())
        _check_names(model, "state", self.state.values(), model.outputs())
        _check_names(model, "outputs", self.outputs, model.outputs())
        bound = {model.find(name) for name in self.constants}
        if both := [name for name in (*self.inputs, *self.state) if model.find(name) in bound]:
            raise UsageError(f"{listing(both)} cannot be both an input and one of {mention('constants')}.")

        named = {model.find(name) for name in (*self.inputs, *self.constants)} | {None}
        constants = {name: value for name, value in self.optional_constants.items() if model.find(name) not in named}
        pairs = self.state or self._implied_state(model)
        outputs = self._outputs(model, pairs.values())
        inputs = {model.find(name): name for name in self.inputs}
        return replace(
            type(self)(),
            inputs=self.inputs,
            taken_for_nhwc=self.taken_for_nhwc,
            outputs=list(outputs.values()),
            constants={**constants, **self.constants},
            state={inputs.get(model.find(fed), fed): outputs[model.find(made)] for fed, made in pairs.items()},
        )

    def _implied_state(self, model: SourceModel) -> dict[str, str]:
        pairs = {fed: made for fed, made in self.optional_state.items() if model.find(fed) and model.find(made)}
        if {model.find(name) for name in self.outputs} <= set(model.outputs()):  # not a cut
            pairs |= {fed: made for fed in model.inputs() if (made := model.declared(fed).follows)}
        bound = {model.find(name) for name in self.constants}
        return {fed: made for fed, made in pairs.items() if model.find(fed) not in bound}

    def _outputs(self, model: SourceModel, carried: Iterable[str]) -> dict[str | None, str]:
        """Returns each output's name as it will come out, by the model's own."""
        chosen = [*self.outputs, *self._matching(model)] or self._default_outputs(model)
        if not chosen:
            raise ModelError(
                f"the model has no outputs of its own. Name those that you want with {mention('outputs')}."
            )
        outputs: dict[str | None, str] = {}
        for name in (*chosen, *carried, *(model.loose_constants() if self.keep_constants else ())):
            outputs.setdefault(model.find(name) or name, name)
        return outputs

    def _default_outputs(self, model: SourceModel) -> list[str]:
        """Returns the default outputs. Those of `profile` replace inferred ones, never those that the file lists."""
        found = [name for name in self.optional_outputs if model.find(name)]
        return [*model.outputs(), *found] if model.lists_outputs or not found else found

    def _matching(self, model: SourceModel) -> list[str]:
        if self.outputs_matching is None:
            return []
        try:
            pattern = re.compile(self.outputs_matching)
        except re.error as error:
            raise UsageError(f"{mention('outputs_matching')} is not a regular expression: {error}.") from None
        fed = {*model.inputs(), *map(model.find, self.inputs)}
        if matching := [name for name in model.tensors() if pattern.fullmatch(name) and name not in fed]:
            return matching
        raise ModelError(
            f"{mention('outputs_matching', self.outputs_matching)} matches the whole name of no tensor. "
            f"The model's outputs are {listing(model.outputs())}."
        )


def _check_names(model: SourceModel, option: str, names: Iterable[str], usual: Sequence[str]) -> None:
    unknown = [name for name in names if model.find(name) is None]
    if not unknown:
        return
    message = f"{mention(option)} names {listing(unknown)}, but the model has no such tensor."
    if usual:
        message += f" It declares {listing(usual)}."
    from difflib import get_close_matches

    tensors = model.tensors()
    if near := [match for name in unknown for match in get_close_matches(name, tensors, n=5) if match not in usual]:
        message += f" Tensors with similar names are {listing(dict.fromkeys(near))}."
    raise ModelError(message)
