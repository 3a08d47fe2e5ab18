"""An artifact's interface as nested classes of constants, so that a renamed tensor is a compile error in an app."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from modelbuild.base.arrays import Shape
from modelbuild.runtime.manifest import Manifest, Port
from modelbuild.shipping.source_text import distinct, escaped_identifier

NOTICE = "Written by modelbuild. Edits are lost at the next build."


class Constant(NamedTuple):
    name: str  # in Pascal case
    value: str | int | Shape | list[float]
    comment: str = ""


class Scope(NamedTuple):
    """A class. Its name may be any text, which `class_name` makes an identifier of."""

    name: str
    constants: Sequence[Constant] = ()
    scopes: Sequence["Scope"] = ()


def interface(manifest: Manifest, *, indexed: bool = False) -> list[Scope]:
    """Returns those of `Inputs`, `Outputs`, `State` and `Preprocess` that hold anything."""
    names = {port.name: port.artifact_name for port in (*manifest.inputs, *manifest.outputs)}
    state = [
        Scope(read, [Constant("Input", names[read]), Constant("Output", names[written])])
        for read, written in manifest.state.items()
    ]
    preprocess = [
        Constant(key.capitalize(), setting if isinstance(setting, str) else list(map(float, setting)))
        for key, setting in (manifest.preprocess or {}).items()
    ]
    groups = [
        Scope("Inputs", scopes=list(_tensors(manifest.inputs, indexed))),
        Scope("Outputs", scopes=list(_tensors(manifest.outputs, indexed))),
        Scope("State", scopes=state),
        Scope("Preprocess", preprocess),
    ]
    return [group for group in groups if group.constants or group.scopes]


def _tensors(ports: Sequence[Port], indexed: bool) -> Iterator[Scope]:
    for index, port in enumerate(ports):
        constants = [Constant("Index", index)] if indexed else []
        constants += [
            Constant("Name", port.artifact_name),
            Constant("Shape", port.artifact_shape, "-1 is the batch." * (-1 in port.artifact_shape)),
        ]
        if port.valid:
            comment = f"The output that counts the real entries along axis {port.valid.axis} of the source."
            constants.append(Constant("ValidCount", port.valid.artifact_name, comment))
        yield Scope(port.name, constants)


def class_name(name: str) -> str:
    """Returns an ASCII name's words in Pascal case, or any other name with escapes."""
    words = re.findall(r"[A-Za-z0-9]+", name)
    identifier = "".join(word[0].upper() + word[1:] for word in words) if name.isascii() else escaped_identifier(name)
    return identifier if identifier[:1].isalpha() else f"Tensor{identifier}"


def named(scopes: Sequence[Scope], reserved: Collection[str]) -> Iterator[tuple[str, Scope]]:
    """Pairs each of some sibling classes with an identifier of its own."""
    return zip(distinct((class_name(scope.name) for scope in scopes), reserved), scopes, strict=True)


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]
