"""Commands for whoever must approve a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from hushfed.cli import options
from hushfed.cli.output import REFUSED, say, say_json, say_table
from hushfed.task.figures import rounded_up

if TYPE_CHECKING:
    from hushfed.evidence.findings import Findings


def report(folder: options.RunFolder, as_json: options.Json = False) -> None:
    """Write a run's report.html and report.json again, if the run verifies."""
    from hushfed.evidence.verify import fresh_report
    from hushfed.evidence.verify import verify as check
    from hushfed.task.files import replace_file
    from hushfed.task.results.folder import opened, read_folder

    found = check(folder, report=False)
    if found.problems:
        _say_findings(folder, found, as_json)
    seal, stored = read_folder(folder)
    files = fresh_report(*opened(folder, stored, None), seal, stored)
    for name, content in files.items():
        replace_file(folder / name, content, mode=0o666)
    if as_json:
        say_json({"files": [str(folder / name) for name in files]})
    else:
        say(f"Wrote {' and '.join(str(folder / name) for name in files)}")


def verify(
    folder: options.RunFolder,
    signer: Annotated[
        list[str] | None, Option(metavar="FINGERPRINT", help="Must have signed. Repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Recompute a run's ε, and check its hashes, its ledger and its signatures."""
    from hushfed.evidence.verify import verify as check

    _say_findings(folder, check(folder, signer or ()), as_json)


def fetch(
    run: Annotated[str, Argument(help="A run's id, from `hushfed budget`.")],
    state: options.State = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """At a site: save a run that it took part in, if it verifies."""
    from tempfile import TemporaryDirectory

    from hushfed.cli.results import say_saved
    from hushfed.client.results import run_files
    from hushfed.client.state.folder import SiteFolder
    from hushfed.evidence.verify import verify as check
    from hushfed.task.errors import Refused
    from hushfed.task.files import check_free, write_folder
    from hushfed.task.results.run import load

    identity, folder = SiteFolder(options.state_folder(state)).enrolment(), out or Path("runs", run)
    check_free(folder)
    files = run_files(identity, run)
    with TemporaryDirectory() as scratch:
        write_folder(received := Path(scratch, "run"), files)
        if problems := check(received, [identity.coordinator_fingerprint]).problems:
            raise Refused(f"what the coordinator sent does not verify: {problems[0]}")
        if (found := load(received)).record.run != run:
            raise Refused("the coordinator sent another run")
    found.save(folder)
    say_saved(found, folder, as_json)


def _say_findings(folder: Path, found: "Findings", as_json: bool) -> None:
    if as_json:
        say_json({"ok": not found.problems} | vars(found))
    else:
        signers = [("coordinator", found.coordinator)] if found.coordinator else []
        if signers := signers + [(f"site {name}", key) for name, key in found.sites.items()]:
            say_table(["signed by", "fingerprint"], signers)
            say("A signature counts only once you have its fingerprint from its owner.")
            say("Sites sign for their spending, and for the result that the coordinator named.")
            say("That this result came from these releases is the coordinator's word.")
        for line in (*found.notes, *(f"MISMATCH: {problem}" for problem in found.problems)):
            say(line)
        if not found.problems:
            say(f"{folder} verifies. Recomputed, ε = {rounded_up(found.epsilon or 0)}.")
    if found.problems:
        raise Exit(REFUSED)
