"""Streams that cannot be written, Ctrl-C, bytes that are not UTF-8, and very long numbers."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from harness.cluster import HUB
from harness.hostile import write_table
from support import hushfed, people

from hushfed import InputError, Study, load, simulate
from hushfed.client import open_site

ODD = os.fsdecode(b"caf\xe9")
LONG = 10**5000
BREAKS = {"closed": "{}>&-", "full": "{}>/dev/full", "pipe": ""}
ENTRIES = {
    "script": "from hushfed.cli import main; sys.exit(main())",
    "module": "import runpy; runpy.run_module('hushfed', run_name='__main__')",
}


def through_shell(redirection):
    return "sh", "-c", f'exec "$@" {redirection}', "sh"


@contextmanager
def unread_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        yield pipe


def with_broken(stream, how, *arguments, cwd):
    """The exit code, and what the other stream got."""
    shell = through_shell(BREAKS[how].format(1 if stream == "stdout" else 2))
    with unread_pipe() as pipe:
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: pipe}
        done = subprocess.run(
            [*shell, sys.executable, "-m", "hushfed", *arguments], cwd=cwd, **streams
        )
    return done.returncode, (done.stdout or done.stderr or b"").decode()


@pytest.mark.parametrize("how", BREAKS)
def test_lost_output_is_an_error_and_a_lost_message_changes_no_exit_code(tmp_path, how):
    code, said = with_broken("stdout", how, "--help", cwd=tmp_path)
    if how == "pipe":
        assert (code, said) == (141, "")
    else:
        assert (code, said.count("\n")) == (2, 1)
        assert "cannot write to stdout" in said
    assert with_broken("stderr", how, "no-such-command", cwd=tmp_path) == (2, "")


@pytest.mark.long(after=1)
@pytest.mark.parametrize(
    ("stream", "how", "expected"),
    [("stdout", "closed", 2), ("stderr", "closed", 0), ("stderr", "pipe", 0)],
)
def test_a_run_is_saved_whatever_becomes_of_its_output(tmp_path, stream, how, expected):
    code, said = with_broken(stream, how, "simulate", "--rounds", "4", "--out", "r", cwd=tmp_path)
    assert code == expected
    assert "Traceback" not in said
    assert len(load(tmp_path / "r").record.history) == 4


@pytest.mark.long
def test_a_coordinator_and_its_sites_serve_with_nowhere_to_write(cluster):
    cluster.prefixes = {
        HUB: through_shell("<&- >&- 2>&-"),
        "a": through_shell(">/dev/full 2>&-"),
        "b": through_shell(">&- 2>/dev/full"),
    }
    cluster.start("a", "b")
    cluster.reaches(cluster.submit(rounds=2, epsilon=5), "finished")
    assert os.path.realpath(f"/proc/{cluster.processes[HUB].pid}/fd/2") == os.devnull
    for name in ("a", "b", HUB):
        cluster.processes[name].terminate()
        assert cluster.exit_code(name) == 0


def interrupted(entry, set_up, *arguments, cwd):
    # A background job ignores Ctrl-C. `preexec_fn` could undo that, but forks gRPC's threads.
    as_in_a_terminal = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    script = f"import signal, sys\n{as_in_a_terminal}\n{set_up}\n{ENTRIES[entry]}"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        cwd=cwd,
        capture_output=True,
    )
    return done.returncode, done.stderr.decode()


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    "module", ["hushfed.cli.interrupts", "typer", "hushfed.cli.train", "numpy", "datetime"]
)
def test_ctrl_c_during_an_import(tmp_path, entry, module):
    set_up = (
        f"sys.addaudithook(lambda event, given: event == 'import' and given[0] == {module!r} "
        "and signal.raise_signal(signal.SIGINT))"
    )
    assert interrupted(entry, set_up, "simulate", cwd=tmp_path) == (130, "")


@pytest.mark.parametrize(
    "body",
    [
        "stop()",
        "type('Finalized', (), {'__del__': lambda _: stop()})()",
        "type('Owner', (), {'x': type('Named', (), {'__set_name__': lambda *_: stop()})()})",
        "atexit.register(stop)",
    ],
    ids=["plain", "swallowed", "turned into another error", "while exiting"],
)
def test_ctrl_c_whatever_becomes_of_its_exception(tmp_path, body):
    set_up = (
        "import atexit, hushfed.cli.commands as commands\n"
        "stop = lambda: signal.raise_signal(signal.SIGINT)\n"
        f"commands.run = lambda: {body}"
    )
    assert interrupted("script", set_up, cwd=tmp_path) == (130, "")


def test_a_study_and_a_run_folder_may_have_any_name(tmp_path):
    (tmp_path / f"{ODD}.toml").write_text("rounds = 1")
    assert (
        "Saved in caf\ufffd"
        in hushfed("simulate", f"{ODD}.toml", "--out", ODD, cwd=tmp_path).stdout
    )
    assert "verifies" in hushfed("verify", ODD, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("simulate", "--label", ODD),
        ("simulate", "--ignore", "x", "--ignore", ODD),
        ("invite", ODD, "--state", "hub"),
        ("cancel", ODD, "--state", "hub"),
        ("train", "--attach", ODD, "--state", "hub"),
        ("join", "--column", ODD, "--state", "site"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_name_must_be_utf8(tmp_path, arguments):
    assert "is not UTF-8 text" in hushfed(*arguments, cwd=tmp_path, expect=2).stderr


def test_in_python_too(tmp_path):
    for data, settings in [
        (people(50), {"title": ODD}),
        (people(50) | {ODD: people(50)["x"]}, {}),
        ({ODD: people(50), "north": people(50)}, {}),
    ]:
        with pytest.raises(InputError, match="UTF-8"):
            simulate(data, label="y", **settings)
    with pytest.raises(InputError, match="UTF-8"):
        open_site(tmp_path / "site", write_table(tmp_path / ODD, people(50)), max_epsilon=1)


@pytest.mark.parametrize(
    "line", ["rounds = {}", "rounds = 0x{}", "colluders = 0x{}", "clip = 0x{}"]
)
def test_a_long_number_in_a_study(tmp_path, line):
    (tmp_path / "s.toml").write_text(line.format("9" * 5000))
    assert "over 100 digits" in hushfed("plan", "s.toml", cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize("digits", [400, 5000])
@pytest.mark.parametrize(
    "arguments",
    [("simulate", "--rounds"), ("simulate", "--epsilon"), ("epsilon", "--noise", "1", "--rounds")],
)
def test_a_long_number_as_an_option(tmp_path, arguments, digits):
    said = hushfed(*arguments, "9" * digits, cwd=tmp_path, expect=2).stderr
    assert arguments[-1].lstrip("-") in said


@pytest.mark.parametrize("key", [*Study.model_fields, "sites", "skew", "seed", "engine", "decimal"])
def test_a_long_number_in_python(key):
    for value in (LONG, -LONG, [LONG, LONG], {LONG: LONG}):
        with pytest.raises(InputError) as raised:
            simulate(people(50), **{"label": "y", key: value})
        assert len(str(raised.value)) < 400
        assert "set_int_max_str_digits" not in str(raised.value)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_table_may_have_any_name(tmp_path, kind):
    (folder := tmp_path / ODD).mkdir()
    names = f"{ODD}.{kind}", f"north.{kind}"
    for seed, name in enumerate(names):
        getattr(pd.DataFrame(people(600, seed)), f"to_{kind}")(tmp_path / "table", index=False)
        (tmp_path / "table").rename(folder / name)
    arguments = "--data", names[0], "--data", names[1], "--label", "y", "--epsilon", 8
    hushfed("simulate", *arguments, "--rounds", 1, "--out", "run", cwd=folder)
    assert set(load(folder / "run").record.sites) == {"caf\ufffd", "north"}
    assert len(hushfed("predict", "run", names[0], cwd=folder).stdout.splitlines()) == 601


def test_a_site_s_state_folder_may_not(tmp_path):
    assert "is not UTF-8 text" in hushfed("join", "--state", ODD, cwd=tmp_path, expect=2).stderr


def test_ctrl_c_while_a_site_starts(tmp_path):
    set_up = (
        "import hushfed.client.agent as agent\n"
        "agent.join = lambda *_, **__: signal.raise_signal(signal.SIGINT)"
    )
    assert interrupted("script", set_up, "join", "--state", "site", cwd=tmp_path) == (130, "")


def test_a_coordinator_that_is_stopped_as_it_starts_ends_cleanly(tmp_path):
    set_up = (
        "import hushfed.server.service.coordinator as service\n"
        "service.compile_templates = lambda: signal.raise_signal(signal.SIGTERM)"
    )
    options = "--state", "hub", "--listen", "127.0.0.1:0", "--page", "off"
    code, said = interrupted("script", set_up, "coordinator", *options, cwd=tmp_path)
    assert (code, "listening on" in said, "Traceback" in said) == (0, True, False)


def test_nothing_is_imported_before_ctrl_c_can_be_caught():
    script = (
        "import os, sys; before = set(sys.modules); import hushfed.cli; "
        "print(*sorted(set(sys.modules) - before))"
    )
    root = os.path.dirname(sys.modules["hushfed"].__path__[0])  # noqa: PTH120
    found = subprocess.check_output([sys.executable, "-S", "-E", "-c", script], cwd=root)
    assert found.split() == [b"hushfed", b"hushfed.cli"]
