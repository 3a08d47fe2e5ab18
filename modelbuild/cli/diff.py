"""`modelbuild diff`: how two artifacts differ. That they do is no fault, so the status stays 0."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from modelbuild.check.difference import Change, Difference, difference
from modelbuild.cli.reporting import (
    add_json_flag,
    add_signature_flag,
    print_json,
    print_metrics,
    print_table,
    require_artifacts,
    require_files,
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="an artifact's main file")
    parser.add_argument("new", type=Path, metavar="NEW", help="another, for any target")
    parser.add_argument(
        "--samples", type=Path, action="append", default=[], metavar="PATH", help="inputs to run both on; else random"
    )
    add_signature_flag(parser)
    add_json_flag(parser)


def main(arguments: argparse.Namespace) -> None:
    require_artifacts(arguments.old, arguments.new)
    require_files(*arguments.samples)
    found = difference(Change(arguments.old, arguments.new), arguments.samples, arguments.signature)
    if arguments.json:
        print_json(_with_named_pairs(asdict(found)))
        return
    print(f"old: {arguments.old}: {found.description.old}\nnew: {arguments.new}: {found.description.new}")
    if found.identical and not found.interface:
        print("\nThey are the same, byte for byte.")
    else:
        _print_tables(found)
        print("", *_remarks(found, is_random=not arguments.samples), sep="\n")


def _with_named_pairs(entry: Any) -> Any:
    if isinstance(entry, dict):
        return {key: _with_named_pairs(value) for key, value in entry.items()}
    return entry._asdict() if isinstance(entry, Change) else entry


def _print_tables(found: Difference) -> None:
    print_table(("interface", "buffer", "", ""), _interface_rows(found))
    print_table(("operator", ">old", ">new"), [(operator, *counts) for operator, counts in found.operators.items()])
    print_table(
        ("cost", ">old", ">new", ">change"),
        [(name, old, new, f"{new / old - 1:+.1%}" if old else "-") for name, (old, new) in found.costs.items()],
    )
    print_metrics(
        ["output"],
        [
            ([name], metrics, f"{metrics.not_finite} not finite" if metrics.not_finite else "")
            for name, metrics in found.numbers.items()
        ],
    )


def _interface_rows(found: Difference) -> Iterator[tuple[str, ...]]:
    for what, (old, new) in found.interface.items():
        changes = (
            (", ".join(f"other {change}" for change in found.buffer_changes[what]) or "the same")
            if what in found.buffer_changes
            else ""
        )
        yield what, changes, "old", old or "-"
        yield "", "", "new", new or "-"


def _remarks(found: Difference, *, is_random: bool) -> Iterator[str]:
    if unchanged := [part for part in ("interface", "operators") if not getattr(found, part)]:
        yield f"The same {' and '.join(unchanged)}."
    if found.raw:
        yield "A manifest is missing, so tensors were matched by the artifacts' own names and layouts."
    if found.not_compared:
        yield f"The numbers were not compared: {found.not_compared}."
    elif is_random:
        yield f"Both ran on {found.samples} random inputs. Give --samples to compare them on real ones."
    else:
        yield f"Both ran on {found.samples} sample{'s' * (found.samples > 1)}."
    for name, reason in found.skipped.items():
        yield f"Not compared: the output {name!r}, whose {reason}."
