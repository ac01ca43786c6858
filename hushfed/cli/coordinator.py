"""Commands that run and administer a coordinator."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.logs import start_logging
from hushfed.cli.output import say, say_json, say_table
from hushfed.cli.site import site_status
from hushfed.task.figures import percent_left, rounded_up

Name = Annotated[str, Argument(help="The site's name. It is public.")]
BUDGET_HEADER = "budget left", "the study fits"
_FITS = {"yes": "yes", "alone": "yes, as its only run", "no": "no"}


def coordinator(
    state: options.State = None,
    listen: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            envvar="HUSHFED_LISTEN",
            help="Where to listen. [default: loopback, or everywhere if --address is remote]",
        ),
    ] = None,
    address: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            envvar="HUSHFED_ADDRESS",
            help="What sites dial. [default: localhost:7447]",
        ),
    ] = None,
    page: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT|off",
            envvar="HUSHFED_PAGE",
            help="The read-only page and metrics, with no login. [default: 127.0.0.1:7448]",
        ),
    ] = None,
    page_name: Annotated[
        list[str] | None,
        Option(
            metavar="HOST",
            envvar="HUSHFED_PAGE_NAMES",
            help="Another name that the page answers to, as for a scraper. Repeatable.",
        ),
    ] = None,
    allow_model: options.AllowModel = None,
    as_json: options.Json = False,
) -> None:
    """Run the coordinator until it is stopped."""
    from concurrent.futures import ThreadPoolExecutor, wait

    from hushfed.server.service.coordinator import coordinator as serving

    start_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # it answers before start-up is over
    folder = options.state_folder(state)
    with (
        serving(folder, listen, address, allow_model or (), page, page_name or ()) as hub,
        ThreadPoolExecutor(1) as pool,
    ):
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: hub.runs.stop())
        if as_json:
            now = hub.administration.overview()
            say_json({"address": now.address, "fingerprint": now.fingerprint, "page": now.page})
        working = pool.submit(hub.runs.work)
        while wait([working], 0.5).not_done:  # on Windows, Ctrl-C cannot end an untimed wait
            pass
        working.result()


def invite(
    name: Name,
    state: options.State = None,
    hours: Annotated[float, Option(help="How long the token lasts.")] = 72,
    address: Annotated[
        str, Option(metavar="HOST:PORT", help="What this site dials, if not the usual address.")
    ] = "",
    as_json: options.Json = False,
) -> None:
    """Print a one-use token with which a site can enrol. Send it privately."""
    from hushfed.administer import administration
    from hushfed.protos.admin_pb2 import InviteRequest

    with administration(options.state_folder(state)) as hub:
        token = hub.Invite(InviteRequest(name=name, hours=hours, address=address)).text
    if as_json:
        say_json({"name": name, "token": token})
    else:
        say(token)


def revoke(name: Name, state: options.State = None, as_json: options.Json = False) -> None:
    """Cut a site off, at once and for good."""
    from hushfed.administer import administration
    from hushfed.protos.admin_pb2 import SiteName

    with administration(options.state_folder(state)) as hub:
        hub.Revoke(SiteName(name=name))
    if as_json:
        say_json({"revoked": name})
    else:
        say(f"Revoked {name}.")


def sites(
    study: Annotated[
        Path | None, Argument(help="Also show whether this study would fit each site's budget.")
    ] = None,
    state: options.State = None,
    as_json: options.Json = False,
) -> None:
    """List the sites, their budgets, and who has confirmed the roster."""
    from hushfed import administer

    found = administer.sites(options.state_folder(state), study)
    if as_json:
        say_json({"sites": found})
        return
    budget = BUDGET_HEADER if study else BUDGET_HEADER[:1]
    say_table(
        ["name", "state", *budget, "accepts", "roster confirmed", "fingerprint"],
        (
            [s["name"], s["state"], *budget_cells(s), s["trust"], s["confirmed"], s["fingerprint"]]
            for s in found
        ),
    )


def budget_cells(site: dict[str, Any]) -> list[str]:
    """The share that is left and, if a study was given, whether it fits."""
    left = site["share_left"]
    unknown = {"connected": "not published", "offline": "unknown"}.get(site["state"], "")
    fits = [_FITS.get(site["fits"], unknown and "unknown")] if "fits" in site else []
    return [unknown if left is None else percent_left(left), *fits]


def status(state: options.State = None, as_json: options.Json = False) -> None:
    """At a coordinator, list the runs. At a site, show its terms and any study that waits."""
    from hushfed.administer import overview
    from hushfed.task.state import SITE_FILE

    if (options.state_folder(state) / SITE_FILE).exists():
        site_status(options.state_folder(state), as_json)
        return
    found = overview(options.state_folder(state), wait=2)
    if as_json:
        say_json(found)
        return
    connected = f"{found['connected']} of {found['enrolled']} sites connected"
    invited = f", and {found['invited']} yet to enrol" if found["invited"] else ""
    say(f"Coordinator at {found['address']}: {connected}{invited}.")
    say(f"Its fingerprint is {found['fingerprint']}")
    if found["page"]:
        say(f"Its page is at {found['page']}")
    for run in found["runs"]:
        say(f"\n{_run_lines(run)}")


def _run_lines(run: dict[str, Any]) -> str:
    """A few lines a run, as a table of this much would not fit a terminal."""
    from hushfed.task.status_words import sites_of, trust_of, utc_minute

    spent, planned = rounded_up(run["epsilon"]), rounded_up(run["planned_epsilon"])
    lines = [
        f"{run['id']}  {run['title']}".rstrip(),
        f"{run['state']}, round {run['round']} of {run['rounds']}, ε spent {spent} of {planned}",
        f"job: {run['job']}, trust: {trust_of(run['trust'])}, "
        f"submitted: {utc_minute(run['submitted'])}",
        f"sites: {sites_of(run['first_sites'], run['site_count'], run['epsilon'])}",
        run["detail"],
    ]
    return "\n".join(filter(None, lines)).replace("\n", "\n  ")
