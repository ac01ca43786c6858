"""Running a site, and showing its terms."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.logs import start_logging
from hushfed.cli.output import say, say_json
from hushfed.cli.steward import exact_runs, offer_facts, say_offer, sharing_needs
from hushfed.cli.studies import MappingFile
from hushfed.dp.mechanisms.trust import Trust

if TYPE_CHECKING:
    from hushfed.client.state.folder import SiteFolder
    from hushfed.client.state.identity import Identity


def join(
    token: Annotated[
        str | None, Argument(envvar="HUSHFED_TOKEN", help="From `hushfed invite`; only to enrol.")
    ] = None,
    state: options.State = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="A table, an .npz file or module:function.")
    ] = None,
    max_epsilon: options.MaxEpsilon = None,
    max_delta: options.MaxDelta = None,
    unit: options.Unit = None,
    rows_are_people: options.RowsArePeople = False,
    column: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Offer only these. Repeatable. [default: all but identifiers]"),
    ] = None,
    mapping: MappingFile = None,
    ask: Annotated[
        bool | None, Option("--ask/--no-ask", help="Hold each study until you approve it.")
    ] = None,
    publish_budget: Annotated[
        bool | None,
        Option(
            "--publish-budget/--no-publish-budget",
            help="Tell the coordinator how much budget is left. [default: publish]",
        ),
    ] = None,
    trust: Annotated[
        Trust | None, Option(help="Refuse modes that need more trust. [default: distributed]")
    ] = None,
    colluders: Annotated[
        int | None, Option(help="Peers that may side with the coordinator. [default: 1]")
    ] = None,
    min_roster: Annotated[
        int | None, Option(help="The fewest sites to mask with. [default: 1]")
    ] = None,
    peer: Annotated[
        list[str] | None, Option(metavar="FINGERPRINT", help="Pin a peer; see `peers`. Repeatable.")
    ] = None,
    max_rows: Annotated[
        int | None, Option(help="A public bound on the data's size. [default: 100000]")
    ] = None,
    allow_model: options.AllowModel = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = None,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The coordinator's address, if it has moved.")
    ] = None,
    new_ledger: Annotated[
        bool, Option("--new-ledger", help="Accept forgetting what this data has already spent.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Enrol this site, then serve until stopped. With no token, carry on as before."""
    from hushfed.client.agent import join as serve
    from hushfed.task.data.arrays import is_loader

    def announce(folder: "SiteFolder", identity: "Identity") -> None:
        signal.signal(signal.SIGINT, lambda *_: sys.exit(0))  # start-up is over
        say_json(_facts(folder, identity)) if as_json else _say_terms(folder, identity)

    start_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    serve(
        options.state_folder(state),
        token,
        address=address,
        new_ledger=new_ledger,
        on_ready=announce,
        data=data if data is None or is_loader(data) else data.resolve(),
        models=allow_model,
        max_epsilon=max_epsilon,
        max_delta=max_delta,
        unit=unit,
        rows_are_people=rows_are_people or None,
        columns=column,
        mapping=mapping,
        ask=ask,
        publish_budget=publish_budget,
        trust=trust,
        colluders=colluders,
        min_roster=min_roster,
        peers=peer,
        max_rows=max_rows,
        decimal=decimal,
        date_order=date_order,
        encoding=encoding,
    )


def site_status(state: Path, as_json: bool) -> None:
    from hushfed.client.state.folder import SiteFolder

    folder = SiteFolder(state)
    identity = folder.enrolment()
    waiting = [
        offer_facts(folder, offer)
        for offer in folder.studies.undecided()
        if folder.studies.still_offered(offer.plan.run)
    ]
    if as_json:
        say_json(_facts(folder, identity) | {"waiting": waiting})
        return
    _say_terms(folder, identity)
    for facts in waiting:
        say()
        say_offer(facts)
        say(f"It waits for `hushfed approve {facts['run']}` or `hushfed decline {facts['run']}`.")


def _facts(folder: "SiteFolder", identity: "Identity") -> dict[str, object]:
    return folder.policy().model_dump(mode="json", exclude={"secret", "format", "first_cap"}) | {
        "earlier_exact_sums": bool(exact_runs(folder)),
        "pinned": _pinned(folder, identity),
        "name": identity.name,
        "fingerprint": identity.fingerprint,
        "coordinator": identity.address,
        "coordinator_fingerprint": identity.coordinator_fingerprint,
    }


def _pinned(folder: "SiteFolder", identity: "Identity") -> list[str]:
    return sorted((folder.terms().pinned or frozenset()) - {identity.fingerprint})


def _say_terms(folder: "SiteFolder", identity: "Identity") -> None:
    policy, pinned = folder.policy(), len(_pinned(folder, identity))
    unit = f"all rows with one {policy.unit}" if policy.unit else "each row"
    cap = f"{unit}, up to ε = {policy.max_epsilon:g}, δ = {policy.max_delta:g} in all"
    read_as = "" if policy.encoding in (None, "utf-8") else f", read as {policy.encoding}"
    say(f"Site {identity.name}, serving {policy.data}{read_as}")
    say(f"  Fingerprint: {identity.fingerprint}")
    say(f"  Coordinator: {identity.address}, fingerprint {identity.coordinator_fingerprint}")
    exact = exact_runs(folder)
    if policy.trust == "central":
        say(f"  Protected from everyone but the coordinator: {cap}.")
        say(
            "  This site accepts central trust, so its cap does not bind the coordinator, which "
            "sees exact sums and could read single records. To end that: --trust distributed"
        )
    else:
        if exact:
            say(f"  Protected: {cap}; from now on, whatever the coordinator sends.")
            say(f"  {exact}")
        else:
            say(f"  Protected: {cap}, whatever the coordinator sends.")
        if policy.trust == "distributed" and pinned > policy.colluders:
            peers = f"{pinned} pinned peers, all but {policy.colluders},"
            say(f"  Whom you trust: {peers} to add their shares of the noise.")
        else:
            say("  Whom you trust: no one, as this site adds all the noise itself.")
            if policy.trust == "distributed":
                say(f"  {sharing_needs(policy.colluders)}: see `hushfed peers`.")
    if policy.columns is None:
        say("  Columns that studies may use: all. To offer fewer, list them with --column.")
    elif policy.columns:
        say(f"  Columns that studies may use: {', '.join(policy.columns)}")
    if mapped := policy.mapping.columns:
        say(f"  Columns that its mapping changes: {', '.join(mapped)}")
    if policy.models:
        say(f"  Code that a study may load: {', '.join(policy.models)}")
    if policy.publish_budget:
        say("  The coordinator is told the cap and what is left. To stop: --no-publish-budget")
    if policy.ask:
        say("  Each study waits until you approve it; `hushfed status` shows those waiting.")
