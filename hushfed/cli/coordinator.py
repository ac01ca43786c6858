"""Commands that run and administer a coordinator."""

import signal
from typing import Annotated, Any

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.logs import start_logging
from hushfed.cli.output import say, say_json, say_table
from hushfed.cli.site import site_status
from hushfed.task.figures import rounded_up

Name = Annotated[str, Argument(help="The site's name. It is public.")]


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
    allow_model: options.AllowModel = None,
    as_json: options.Json = False,
) -> None:
    """Run the coordinator until it is stopped."""
    from concurrent.futures import ThreadPoolExecutor

    from hushfed.server.service.coordinator import coordinator as serving

    start_logging()
    with (
        serving(options.state_folder(state), listen, address, allow_model or (), page) as hub,
        ThreadPoolExecutor(1) as pool,
    ):
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: hub.runs.stop())
        if as_json:
            now = hub.administration.overview()
            say_json({"address": now.address, "fingerprint": now.fingerprint, "page": now.page})
        pool.submit(hub.runs.work).result()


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


def sites(state: options.State = None, as_json: options.Json = False) -> None:
    """List the sites, and who has confirmed the roster."""
    found = _overview(state)["sites"]
    if as_json:
        say_json({"sites": found})
    else:
        keys = ["name", "state", "trust", "confirmed", "fingerprint"]
        header = ["name", "state", "accepts", "roster confirmed", "fingerprint"]
        say_table(header, ([site[key] for key in keys] for site in found))


def status(state: options.State = None, as_json: options.Json = False) -> None:
    """At a coordinator, list the runs. At a site, show its terms and any study that waits."""
    from hushfed.task.state import SITE_FILE

    if (options.state_folder(state) / SITE_FILE).exists():
        site_status(options.state_folder(state), as_json)
        return
    found = _overview(state, wait=2)
    if as_json:
        say_json(found)
        return
    connected = sum(site["state"] == "connected" for site in found["sites"])
    say(f"Coordinator at {found['address']}: {connected} of {len(found['sites'])} sites connected.")
    say(f"Its fingerprint is {found['fingerprint']}")
    if found["page"]:
        say(f"Its page is at {found['page']}")
    say_table(
        ["run", "title", "state", "round", "ε spent", "ε planned", ""],
        (
            [
                run["id"],
                run["title"],
                run["state"],
                f"{run['round']}/{run['rounds']}",
                rounded_up(run["epsilon"]),
                rounded_up(run["planned_epsilon"]),
                run["detail"],
            ]
            for run in found["runs"]
        ),
    )


def _overview(state: options.State, wait: float = 10) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict

    from hushfed.administer import administration
    from hushfed.protos.admin_pb2 import Nothing

    with administration(options.state_folder(state), wait) as hub:
        overview = hub.Describe(Nothing(), timeout=10)
    return MessageToDict(
        overview, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
