"""The `modelbuild` command.

A subcommand is a module here with `configure(parser)` and `main(arguments)`, and a line in `COMMANDS`. `main` may
return an exit status. Only the chosen module is imported.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from typing import NoReturn, TextIO

from modelbuild.base import logs
from modelbuild.base.errors import UsageError
from modelbuild.base.mentions import Language, spoken
from modelbuild.base.messages import encodable, escaped
from modelbuild.version import __version__

COMMANDS = {
    "convert": "build one artifact, as SCons would",
    "run": "run an artifact on this computer",
    "inspect": "show the inputs, outputs, operators and cost of a source model or an artifact",
    "check": "compare an artifact with its source model",
    "diff": "show how two artifacts differ",
    "verify": "check a release archive against its sums",
    "ops": "list the operators that each target takes",
    "init": "write an SConstruct for the models in a folder",
    "cache": "show or prune a local cache",
}
MODEL_AT_FAULT, WRONG_CALL, INTERRUPTED = 1, 2, 130


def main(words: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    arguments = _parser(words).parse_args(words)
    logs.configure(verbose=arguments.verbose)
    try:
        with redirect_stdout(_PlainOutput(sys.stdout)):
            status: int = arguments.main(arguments) or 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        _fail_in_json(words, "interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # the reader, `head` say, has had enough; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        from modelbuild.execution.call import explain, wants_traceback

        message = spoken(explain(error, traceback=wants_traceback()), Language.FLAGS)
        print(f"modelbuild {words[0]}: {message}", file=sys.stderr)
        _fail_in_json(words, message)
        return WRONG_CALL if isinstance(error, UsageError) else MODEL_AT_FAULT
    return status


def _fail_in_json(words: Sequence[str], message: str) -> None:
    """With `--json`, standard output holds one object whatever happens."""
    if "--json" in words:
        import json

        print(json.dumps({"error": message}))


class _PlainOutput(io.TextIOBase):
    """Standard output that a model's names can neither steer nor break."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(encodable(escaped(text), self._stream))
        return len(text)


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            _fail_in_json(words, message)
            super().error(message)

    parser = Parser(prog="modelbuild", description="Build neural networks for phones and games.")
    parser.add_argument("--version", action="version", version=f"modelbuild {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    chosen = [name for name in words[:1] if name in COMMANDS]
    for name in chosen or COMMANDS:
        # An abbreviation that works today would stop working when a flag is added.
        command = commands.add_parser(name, help=COMMANDS[name], description=COMMANDS[name], allow_abbrev=False)
        if chosen:
            module = import_module(f"modelbuild.cli.{name}")
            module.configure(command)
            command.add_argument("-v", "--verbose", action="store_true", help="say why steps run and fusions do not")
            command.set_defaults(main=module.main)
    return parser
