"""What can be known beforehand is refused before anything is run or submitted."""

import logging
import os
from pathlib import Path

import pytest
from support import study
from typer.testing import CliRunner

from hushfed.cli.commands import app
from hushfed.task.errors import InputError
from hushfed.task.files import check_free, write_folder
from hushfed.task.study.file import study_toml

STARTS = {
    "train": ("train", "s.toml", "--min-sites", "1", "--state", "hub"),
    "attach": ("train", "--attach", "0123456789abcdef", "--state", "hub"),
    "simulate": ("simulate", "--rounds", "1"),
}
UNUSABLE = {
    "file/run": "not a writable folder",
    "file": "never overwritten",
    "full": "never overwritten",
    "x" * 256: "too long",
    f"new/{'x' * 256}/run": "too long",
    "/".join(["y" * 200] * 21): "too long",
    "dangling": "leads nowhere",
    "dangling/run": "leads nowhere",
    "loop": "leads nowhere",
    "/proc/hushfed/run": "cannot make",  # read-only, for root too
}


class Began(Exception):
    pass


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `hushfed` in this process. Running a study or reaching a coordinator raises `Began`."""

    def begin(*_):
        raise Began

    logger = logging.getLogger("hushfed")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr("hushfed.administer.administration", begin)
    monkeypatch.setattr("hushfed.server.PrivateStrategy.start", begin)
    monkeypatch.chdir(tmp_path)
    Path("s.toml").write_text(study_toml(study(model="mlp")))
    Path("file").touch()
    Path("full/run").mkdir(parents=True)
    Path("dangling").symlink_to("nowhere")
    Path("loop").symlink_to("loop")
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("out", UNUSABLE, ids=lambda out: out[:20])
def test_an_out_that_cannot_be_written_is_refused(command, tmp_path, start, out):
    before = sorted(tmp_path.iterdir())
    done = command(*STARTS[start], "--out", out)
    assert (done.exit_code, sorted(tmp_path.iterdir())) == (2, before)
    assert UNUSABLE[out] in done.stderr


@pytest.mark.parametrize("start", STARTS)
def test_so_is_the_default_folder_and_a_usable_one_is_not(command, start):
    Path("runs").touch()
    assert "not a writable folder" in command(*STARTS[start]).stderr
    with pytest.raises(Began):
        command(*STARTS[start], "--out", "new/run")
    assert not Path("new").exists()


@pytest.mark.parametrize("name", ["x" * 255, "a/b/c", "empty", "link", os.fsdecode(b"\xff")])
def test_a_folder_that_passes_the_check_can_be_written(tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    check_free(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "link"]
    write_folder(tmp_path / name, {"model.safetensors": b"1"})
    assert (tmp_path / name / "model.safetensors").read_bytes() == b"1"


def test_an_empty_mount_point_is_refused(tmp_path, monkeypatch):
    def busy(*_):
        raise OSError(16, "Device or resource busy")

    monkeypatch.setattr(Path, "rename", busy)
    with pytest.raises(InputError, match="name a new folder in it"):
        check_free(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((*STARTS["train"], "--detach", "--out", "run"), "--detach writes no folder"),
        ((*STARTS["train"], "--min-sites", "1001"), "at most 1,000 sites"),
        ((*STARTS["train"], "--min-sites", "0"), "min_sites"),
        ((*STARTS["attach"], "--detach"), "leave out --detach"),
        ((*STARTS["attach"], "--sampling-rate", "0.5"), "leave out --sampling-rate"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(command, arguments, cause):
    done = command(*arguments)
    assert done.exit_code == 2
    assert cause in done.stderr


def test_the_study_s_own_min_sites_has_the_same_limit(command):
    Path("s.toml").write_text(study_toml(study(min_sites=1001)))
    assert "at most 1,000 sites" in command("train", "s.toml", "--state", "hub").stderr
    with pytest.raises(Began):
        command("train", "s.toml", "--state", "hub", "--min-sites", "1000")


def test_compare_needs_rows_to_compare_on(command):
    Path("s.toml").write_text("holdout = 0")
    assert "no rows to compare" in command("simulate", "s.toml", "--compare").stderr


def test_a_model_too_large_for_this_machine_is_refused(command, monkeypatch):
    monkeypatch.setattr("hushfed.task.data.memory.memory_limit", lambda: 2**30)
    Path("s.toml").write_text(study_toml(study(model="mlp", hidden=[4096, 4096])))
    Path("example.toml").write_text('model = "mlp"\nhidden = [4096, 4096]')
    for arguments in (STARTS["train"], ("simulate", "example.toml")):
        done = command(*arguments)
        assert done.exit_code == 2
        assert "there is 1.0 GiB here" in done.stderr


def test_cancel_says_what_it_costs(command):
    assert "charged only for what they answered" in " ".join(
        command("cancel", "--help").stdout.split()
    )
