"""Embed: a Java class that holds an artifact's tensor names and shapes. Kotlin reads it too."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from modelbuild.runtime.manifest import Manifest
from modelbuild.shipping.class_constants import NOTICE, Constant, Scope, indented, interface, named
from modelbuild.shipping.source_text import java_string, listed

_CONSTANT = "public static final"


def run(*, manifest: Path, code: Path, name: str, package: str | None = None) -> None:
    described = Manifest.read_all(manifest)
    signatures = [
        Scope(each.signature, [Constant("Signature", each.signature)], interface(each, indexed=True))
        for each in described
        if each.signature
    ]
    members = _members(Scope(name, scopes=signatures or interface(described[0], indexed=True)), [name])
    head = [f"package {package};", ""] if package else []
    lines = [f"// {NOTICE}", *head, f"public final class {name} {{", *indented(members), "}", ""]
    code.write_bytes("\n".join(lines).encode())


def _members(scope: Scope, enclosing: Sequence[str]) -> list[str]:
    """Java forbids a class the name of any class around it."""
    lines = [line for constant in scope.constants for line in _field(constant)]
    for name, inner in named(scope.scopes, [*enclosing, "String"]):
        lines += [f"{_CONSTANT} class {name} {{", *indented(_members(inner, [*enclosing, name])), "}"]
    return lines


def _field(constant: Constant) -> Iterator[str]:
    name, value = re.sub(r"\B(?=[A-Z])", "_", constant.name).upper(), constant.value
    if constant.comment:
        yield f"/** {constant.comment} */"
    if isinstance(value, str):
        yield f"{_CONSTANT} String {name} = {java_string(value)};"
    elif isinstance(value, int):
        yield f"{_CONSTANT} int {name} = {value};"
    else:
        yield f"{_CONSTANT} {'long' if isinstance(value, tuple) else 'float'}[] {name} = {{{listed(value)}}};"
