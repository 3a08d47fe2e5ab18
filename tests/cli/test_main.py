import pytest

import modelbuild
from modelbuild.cli import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: modelbuild {command}" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"modelbuild {modelbuild.__version__}\n"


@pytest.mark.parametrize("words", [[], ["frobnicate"]])
def test_no_known_command_is_a_wrong_call(words):
    with pytest.raises(SystemExit, match="2"):
        main(words)
