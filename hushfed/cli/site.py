"""Commands for a site's operator."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.logs import start_logging
from hushfed.cli.output import say, say_json, say_table
from hushfed.dp.mechanisms.trust import Trust
from hushfed.task.figures import rounded_up

if TYPE_CHECKING:
    from hushfed.client.identity import Identity
    from hushfed.client.policy import Policy

MaxEpsilon = Annotated[float | None, Option(help="The cap on ε, over all runs on this data.")]
MaxDelta = Annotated[float | None, Option(help="The cap's δ. [default: 1e-6]")]


def join(
    token: Annotated[
        str | None, Argument(envvar="HUSHFED_TOKEN", help="From `hushfed invite`; only to enrol.")
    ] = None,
    state: options.State = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="A table, an .npz file or module:function.")
    ] = None,
    max_epsilon: MaxEpsilon = None,
    max_delta: MaxDelta = None,
    unit: options.Unit = None,
    trust: Annotated[
        Trust | None, Option(help="Refuse modes that need more trust. [default: central]")
    ] = None,
    colluders: Annotated[
        int | None, Option(help="Peers that may side with the coordinator. [default: 1]")
    ] = None,
    min_roster: Annotated[
        int | None, Option(help="The fewest sites to mask with. [default: 1]")
    ] = None,
    peer: Annotated[
        list[str] | None, Option(metavar="FINGERPRINT", help="Count only on these. Repeatable.")
    ] = None,
    max_rows: Annotated[
        int | None, Option(help="A public bound on the data's size. [default: 100000]")
    ] = None,
    allow_model: options.AllowModel = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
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

    def announce(policy: "Policy", identity: "Identity") -> None:
        if as_json:
            say_json(_facts(policy, identity))
        else:
            _say_terms(policy, identity)

    start_logging()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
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
        trust=trust,
        colluders=colluders,
        min_roster=min_roster,
        peers=peer,
        max_rows=max_rows,
        decimal=decimal,
        date_order=date_order,
    )


def budget(
    state: options.State = None,
    max_epsilon: MaxEpsilon = None,
    max_delta: MaxDelta = None,
    as_json: options.Json = False,
) -> None:
    """At a site: show what each run cost and what is left, or change the cap."""
    from hushfed.client.folder import SiteFolder, revised
    from hushfed.client.policy import reservations
    from hushfed.dp.release import epsilon_of

    folder = SiteFolder(options.state_folder(state))
    policy = folder.policy()
    with folder.ledger() as ledger:
        plans = reservations(ledger)
    changes = {"max_epsilon": max_epsilon, "max_delta": max_delta}
    if changes := {key: value for key, value in changes.items() if value is not None}:
        policy = revised(dict(policy) | changes)
        folder.keep(policy)
    costs = [(key.partition(":")[0], epsilon_of(r, policy.max_delta)) for key, r in plans.items()]
    cap, reserved = policy.cap, list(plans.values())
    spent, left = cap.spent(reserved), cap.share_left(reserved)
    if as_json:
        limits = policy.model_dump(include={"max_epsilon", "max_delta", "order"})
        runs = [{"run": run, "epsilon": cost} for run, cost in costs]
        say_json(
            limits | {"spent_epsilon": spent, "share_left": left, "closed": not left, "runs": runs}
        )
        return
    say_table(["run", "ε on its own"], ([run, rounded_up(cost)] for run, cost in costs))
    say(
        f"Counted so far: ε = {rounded_up(spent)} of the cap of {cap.epsilon:g}, δ = {cap.delta:g}."
    )
    if left:
        say(f"{left:.0%} of the budget is left. A run's share grows about as the square of its ε.")
    else:
        say("The ledger is closed: no run fits until you raise the cap with --max-epsilon.")


def site_status(state: Path, as_json: bool) -> None:
    from hushfed.client.folder import SiteFolder
    from hushfed.task.errors import InputError

    folder = SiteFolder(state)
    identity = folder.identity()
    if not (identity and identity.certificate):
        raise InputError(f"the site in {state} is not enrolled")
    if as_json:
        say_json(_facts(folder.policy(), identity))
    else:
        _say_terms(folder.policy(), identity)


def _facts(policy: "Policy", identity: "Identity") -> dict[str, object]:
    return policy.model_dump(mode="json", exclude={"secret", "format", "first_cap"}) | {
        "name": identity.name,
        "fingerprint": identity.fingerprint,
        "coordinator": identity.address,
        "coordinator_fingerprint": identity.coordinator_fingerprint,
    }


def _say_terms(policy: "Policy", identity: "Identity") -> None:
    unit = f"all rows with one {policy.unit}" if policy.unit else "each row"
    say(f"Site {identity.name}, serving {policy.data}")
    say(f"  Fingerprint: {identity.fingerprint}")
    say(f"  Protected: {unit}, up to ε = {policy.max_epsilon:g}, δ = {policy.max_delta:g} in all.")
    if policy.models:
        say(f"  Code that a study may load: {', '.join(policy.models)}")
    say("  What leaves: sums of clipped gradients and of histograms, and fixed failure codes.")
    say(f"  Coordinator: {identity.address}, fingerprint {identity.coordinator_fingerprint}")
    peers = f"{len(policy.peers)} pinned peers" if policy.peers else "the sites that it enrols"
    trusted = {
        "central": "the coordinator, which may see those sums exactly and add the noise itself",
        "distributed": f"{peers}, all but {policy.colluders}, to add their shares of the noise",
        "local": "no one, as this site adds all the noise itself",
    }
    say(f"  Whom you trust: {trusted[policy.trust]}.")
