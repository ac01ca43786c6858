"""A command that only administers does not wait for libraries that it has no use for."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "unused"),
    [
        ("administer", {"numpy", "pydantic", "flwr"}),
        ("client.state.folder client.enrolled evidence.verify hub", {"flwr", "scipy.optimize"}),
    ],
)
def test_it_loads_no_more_than_it_needs(modules, unused):
    names = ", ".join(f"hushfed.{name}" for name in ("cli.commands", *modules.split()))
    command = [sys.executable, "-c", f"import sys, {names}; print(*sys.modules)"]
    assert not unused & set(subprocess.check_output(command, text=True).split())
