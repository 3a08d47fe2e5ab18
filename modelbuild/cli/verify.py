"""`modelbuild verify`: whether a release archive still matches its sums and its provenance."""

import argparse
from pathlib import Path

from modelbuild.base.errors import ModelError
from modelbuild.cli.reporting import add_json_flag, print_json, require_files
from modelbuild.shipping.release import verify


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", type=Path, metavar="ARCHIVE", help="a zip file that env.ModelRelease wrote")
    add_json_flag(parser)


def main(arguments: argparse.Namespace) -> None:
    require_files(arguments.archive)
    names, faults = verify(arguments.archive)
    if arguments.json:
        print_json({"passed": not faults, "files": names, "faults": faults})
    elif not faults:
        print(f"{arguments.archive}: all {len(names)} files match")
    if faults:
        raise ModelError("\n  ".join([f"{arguments.archive} has changed since it was built:", *faults]))
