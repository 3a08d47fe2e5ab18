"""`modelbuild cache`: the size of a local cache, and pruning it."""

import argparse
import json
import math
import re
from pathlib import Path

from modelbuild.base.errors import UsageError
from modelbuild.execution.folder_store import FolderStore
from modelbuild.execution.pruning import Usage, prune, usage

_AMOUNT = r"(\d+(?:\.\d*)?)"
_PREFIXES = ("", "k", "m", "g", "t")
_SECONDS_IN_A_DAY = 24 * 3600


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="the folder given to CacheDir or --cache-dir")
    parser.add_argument(
        "--max-size", type=_bytes, default=math.inf, metavar="SIZE", help="prune to this, such as 500M or 10G"
    )
    parser.add_argument(
        "--max-age", type=_seconds, default=math.inf, metavar="DAYS", help="prune what has not been used for this long"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(arguments: argparse.Namespace) -> None:
    if not arguments.folder.is_dir():
        raise UsageError(f"{arguments.folder}: there is no such folder")
    store = FolderStore(arguments.folder)
    before = after = usage(store)
    pruning = min(arguments.max_size, arguments.max_age) < math.inf
    if pruning:
        prune(store, most_bytes=arguments.max_size, most_seconds=arguments.max_age)
        after = usage(store)
    removed = Usage(before.entries - after.entries, before.bytes - after.bytes)
    if arguments.json:
        print(json.dumps({**after._asdict(), "removed": removed._asdict()}, indent=2))
    else:
        print(f"{arguments.folder}: {_described(after)}" + (f"; removed {_described(removed)}" if pruning else ""))


def _described(amount: Usage) -> str:
    return f"{amount.entries} {'step' if amount.entries == 1 else 'steps'}, {amount.bytes / 1e6:,.1f} MB"


def _bytes(text: str) -> float:
    match = re.fullmatch(rf"{_AMOUNT} ?([kmgt]?)(i?)b?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M, 10GB or 2GiB")
    return float(match[1]) * float(1024 if match[3] else 1000) ** _PREFIXES.index(match[2])


def _seconds(text: str) -> float:
    match = re.fullmatch(rf"{_AMOUNT}d?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of days")
    return float(match[1]) * _SECONDS_IN_A_DAY
