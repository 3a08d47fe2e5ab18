"""`modelbuild ops`: what each frontend reads and each target takes, from the code's own tables."""

import argparse
import textwrap
from collections.abc import Sequence
from importlib import import_module

from modelbuild.cli.reporting import add_json_flag, print_json, print_table
from modelbuild.graph.table import OPERATORS
from modelbuild.plan.catalog import SOURCES, TARGETS
from modelbuild.targets.protocol import target_named

_PAGE = """\
# Operators

Use this page to see whether a model's operators are supported. An operator must be read by the source format's
frontend, and then be accepted by the target. `modelbuild ops --markdown` generates the page from the code.

## What each target takes

A frontend turns a source model's operators into the core operators below, and every target starts from those. Each cell
describes an operator's typical use. The target's own page gives the limits on its attributes, ranks and types.

| Cell | Meaning |
|---|---|
| native | the runtime has a kernel for it |
| rewritten | it becomes other operators that give the same numbers |
| float | it runs in float, inside a quantized model |
| - | it is not supported, and the build fails with its name |

{targets}

## What each frontend reads

Besides these, each frontend resolves its format's constants, inputs, calls and control flow. The ONNX frontend also
reads any operator that the standard defines as a function of those listed.

{sources}"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", choices=TARGETS, type=str.lower, help="only this target")
    form = parser.add_mutually_exclusive_group()
    add_json_flag(form)
    form.add_argument("--markdown", action="store_true", help="print the manual's page of operators")


def main(arguments: argparse.Namespace) -> None:
    columns = _targets([arguments.target] if arguments.target else list(TARGETS))
    sources = {} if arguments.target else _sources()
    headings = ["operator", *columns]
    rows = [[op, *(column.get(op, "-") for column in columns.values())] for op in sorted(OPERATORS)]
    if arguments.json:
        print_json({"targets": columns, "sources": sources})
    elif arguments.markdown:
        table = "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
        lists = "\n\n".join(f"### {name}\n\n{_wrapped(operators)}" for name, operators in sources.items())
        print(_PAGE.format(targets=table, sources=lists))
    else:
        print("How each target takes the core operators, in their typical use. A dash is a refusal.")
        print_table(headings, rows)
        for name, operators in sources.items():
            print(f"\nRead from {name}:\n{_wrapped(operators)}")


def _targets(names: Sequence[str]) -> dict[str, dict[str, str]]:
    variants = [(name, *variant) for name in names for variant in TARGETS[name].variants.items()]
    return {title: target_named(name).operators(options) for name, title, options in variants}


def _sources() -> dict[str, list[str]]:
    models = {spec.title: import_module(f"modelbuild.frontends.{name}.model") for name, spec in SOURCES.items()}
    return {title: model.reads.operators for title, model in models.items()}


def _wrapped(names: Sequence[str]) -> str:
    return textwrap.fill(", ".join(names), 120)
