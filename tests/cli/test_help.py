"""Every command's help, as a file or a pipe on Windows gets it."""

import os

import pytest
import typer.main
from harness import launcher

from hushfed.cli import app

COMMANDS = typer.main.get_command(app).commands


def help_of(*command):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = launcher.run(["-m", "hushfed", *command, "--help"], env=environment)
    assert (done.returncode, done.stderr) == (0, b"")
    return " ".join(done.stdout.decode("cp1252").split())


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_s_help_has_no_escapes(command):
    said = help_of(command)
    assert "\\" not in said
    assert said.count("required]") == sum(p.required for p in COMMANDS[command].params)


def test_the_list_of_commands_gives_each_one_sentence():
    said = help_of()
    assert "\\" not in said
    assert "noise, rounds and epsilon" in said
    assert [name for name, command in COMMANDS.items() if "\n" in command.short_help] == []
