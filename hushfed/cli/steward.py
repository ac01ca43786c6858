"""Commands with which a site's operator sees and decides: the budget, peers and approvals."""

import sys
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.output import note, say, say_json, say_table
from hushfed.cli.studies import say_reading
from hushfed.task.figures import budget_left, rounded_up

if TYPE_CHECKING:
    from hushfed.client.state.accounts import Account
    from hushfed.client.state.folder import SiteFolder
    from hushfed.client.state.studies import OfferedRun
    from hushfed.dp.cap import RenyiFilter
    from hushfed.dp.release import Release
    from hushfed.task.study import Study

OfferedId = Annotated[str, Argument(metavar="RUN", help="A run's id, from `hushfed status`.")]


def budget(
    state: options.State = None,
    max_epsilon: options.MaxEpsilon = None,
    max_delta: options.MaxDelta = None,
    as_json: options.Json = False,
) -> None:
    """At a site: show what is left and what each run cost, or change the cap."""
    from hushfed.client.state.folder import SiteFolder
    from hushfed.client.state.policy import revised

    folder = SiteFolder(options.state_folder(state))
    policy = folder.policy()
    with folder.ledger() as ledger:
        balance, accounts = ledger.check()
    changes = {"max_epsilon": max_epsilon, "max_delta": max_delta}
    if changes := {key: value for key, value in changes.items() if value is not None}:
        policy = revised(dict(policy) | changes)
        folder.keep(policy)
    cap, counts = policy.cap, balance.counts
    runs = [_run_facts(folder, cap, account) for account in accounts]
    left, uncharged = cap.share_left(balance.committed), cap.share_left(balance.charged)
    room = cap.room_for(balance.committed, accounts[-1].releases) if accounts else None
    if as_json:
        alone = accounts[0].releases if len(accounts) == 1 and accounts[0].whole else []
        totals = {
            "share_left": left,
            "share_charged": 1 - uncharged,
            "share_held": uncharged - left,
            "room_for": room,
            "spent_epsilon": cap.spent_epsilon(balance.charged, [] if counts else alone),
        }
        limits = policy.model_dump(include={"max_epsilon", "max_delta", "order"})
        say_json(totals | limits | {"closed": not uncharged, "counts": counts, "runs": runs})
        return
    if uncharged:
        say(f"{budget_left(left, room, 'the last')}.")
    else:
        say("The ledger is closed: no run fits until you raise the cap with --max-epsilon.")
    if uncharged > left:
        say(
            f"{1 - uncharged:.1%} is charged, and {uncharged - left:.1%} is held for run "
            f"{runs[-1]['run']}. What it does not use is freed when it ends, or another begins."
        )
    elif not balance.charged.untouched:
        say(f"{1 - uncharged:.1%} is charged, and nothing is held.")
    say(f"The cap is ε = {cap.epsilon:g}, δ = {cap.delta:g}, for all runs together.")
    if policy.trust == "central":
        say("This site accepts central trust, so the cap does not bind the coordinator.")
    elif exact := _exact_sums([run["trust"] for run in runs]):
        say(exact)
    if runs:
        _say_runs(runs)
    if counts:
        times = "once" if counts == 1 else f"{counts} times"
        say(f"The site has also counted its units, with noise, {times}: that sets its reply time.")


@cache  # studies with the same settings have the same releases
def _planned_epsilon(releases: tuple["Release", ...], delta: float) -> float:
    from hushfed.dp.release import epsilon_of

    return epsilon_of(releases, delta)


def _run_facts(folder: "SiteFolder", cap: "RenyiFilter", account: "Account") -> dict[str, Any]:
    seen = folder.studies.answered(account.key)
    unknown = dict.fromkeys(("title", "job", "label", "columns"))
    return (
        {"run": account.run, "date": (seen and seen.began) or None}
        | (_study_facts(seen.plan.study) if seen else unknown)
        | {
            "trust": seen.plan.study.trust if seen else None,
            "epsilon": _planned_epsilon(tuple(account.releases), cap.delta),
            "answered": account.answered,
            "planned": sum(release.count for release in account.releases),
            "share": cap.share_of(account.charged),
            "share_held": cap.share_of(account.held),
            "charged_in_full": account.whole,
            "ended": account.ended,
        }
    )


def _say_runs(runs: list[dict[str, Any]]) -> None:
    study = ["run", "date", "title", "job", "label", "columns", "trust"]
    say_table(
        [*study, "planned ε", "attempts answered", "charged", "held"],
        (
            [
                run["run"],
                (run["date"] or "")[:10],
                *(run[key] or "" for key in ("title", "job", "label")),
                ", ".join(run["columns"] or ()),
                run["trust"] or "",
                rounded_up(run["epsilon"]),
                f"{run['answered']:,} of {run['planned']:,}",
                f"{run['share']:.1%}" + "*" * run["charged_in_full"],
                f"{run['share_held']:.1%}" if run["share_held"] else "",
            ]
            for run in runs
        ),
    )
    say("A whole run's share of the budget grows about as the square of its ε.")
    if any(run["charged_in_full"] for run in runs):
        say("* In full: the run fitted only as the first and last, or began before an upgrade.")


def peers(
    state: options.State = None,
    confirm: Annotated[
        str | None, Option(metavar="CODE", help="Pin the roster, if every site sees this code.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """At a site: show the other sites and the roster's code, or pin them."""
    from hushfed.client.enrolled import enrolled_sites
    from hushfed.client.state.folder import SiteFolder

    folder = SiteFolder(options.state_folder(state))
    identity = folder.enrolment()
    roster = enrolled_sites(identity, folder.terms().model_dump_json())
    if confirm is not None:
        roster.check_code(confirm)
        folder.keep(roster)
        enrolled_sites(identity, folder.terms().model_dump_json())  # so that `sites` shows it
    pinned = {identity.fingerprint, *(folder.terms().pinned or ())}
    sites = [
        {"name": name, "fingerprint": fingerprint, "pinned": fingerprint in pinned}
        for name, fingerprint in sorted(roster.sites.items())
    ]
    confirmed = set(roster.sites.values()) <= pinned
    if as_json:
        say_json({"code": roster.code, "confirmed": confirmed, "sites": sites})
        return
    earlier = folder.confirmed().sites
    marks = dict.fromkeys(earlier, "NEW KEY, not pinned") | {
        s["name"]: "pinned" for s in sites if s["pinned"]
    }
    say_table(
        ["site", "", "fingerprint"],
        (
            [name, "this site" if name == identity.name else marks.get(name, "not pinned"), key]
            for name, key in sorted(roster.sites.items())
        ),
    )
    if gone := sorted(name for name, key in earlier.items() if key not in roster.sites.values()):
        say(f"Until you confirm again, an earlier key of {', '.join(gone)} stays pinned too.")
    say(f"The roster's code: {roster.code}")
    if len(sites) < 2 + (colluders := folder.policy().colluders):
        say(f"{sharing_needs(colluders)}. Until there are that many, confirming changes nothing.")
    elif confirmed and not gone:
        say("Every site in it is pinned. Runs that start from now on count on them.")
    else:
        say(
            "Check that you know each site above, and compare the code with each one's operator, "
            "by phone or in person: never through the coordinator. If all have the same code, run\n"
            "  hushfed peers --confirm CODE"
        )


def approve(run: OfferedId, state: options.State = None, as_json: options.Json = False) -> None:
    """At a site that joined with --ask: let a waiting study run."""
    from hushfed.client.state.folder import SiteFolder

    folder = SiteFolder(options.state_folder(state))
    facts = offer_facts(folder, folder.studies.offered(run))
    if not as_json:
        say_offer(facts)
        if sys.stdin.isatty():
            typer.confirm("Approve it?", abort=True)
    if not folder.studies.still_offered(run):
        note(
            "The coordinator is not offering this run now. It may have ended, or be offered again."
        )
    folder.studies.decide(run, "approved")
    say_json({"approved": run} | facts) if as_json else say(f"Approved {run}.")


def decline(run: OfferedId, state: options.State = None, as_json: options.Json = False) -> None:
    """At a site that joined with --ask: refuse a waiting study."""
    from hushfed.client.state.folder import SiteFolder
    from hushfed.task.errors import Refused

    folder = SiteFolder(options.state_folder(state))
    with folder.ledger() as ledger:
        if ledger.has_begun(run):
            raise Refused(f"run {run} has already begun here; stop `join` to stop answering it")
    folder.studies.decide(run, "declined")
    say_json({"declined": run}) if as_json else say(f"Declined {run}.")


def exact_runs(folder: "SiteFolder") -> str:
    """Check the whole ledger, and give a sentence on any runs that the cap did not bind."""
    with folder.ledger() as ledger:
        return _exact_sums([folder.studies.trust_of(account.key) for account in ledger.check()[1]])


def _exact_sums(trusts: list[str | None]) -> str:
    """A trust is `None` where 0.1.0 kept no record of it."""
    if not (count := trusts.count("central") + trusts.count(None)):
        return ""
    gave = "may have given" if None in trusts else "gave"
    runs = "One earlier run" if count == 1 else f"{count} earlier runs"
    return f"{runs} {gave} the coordinator exact sums, and no cap covers what it saw then."


def sharing_needs(colluders: int) -> str:
    return f"Sharing the noise takes {colluders + 2} sites that have pinned each other"


def offer_facts(folder: "SiteFolder", offer: "OfferedRun") -> dict[str, Any]:
    """The study, its cost, and how the site's own data reads under it."""
    from hushfed.task.data.check import reading
    from hushfed.task.errors import InputError
    from hushfed.task.study.where import where_text

    policy, plan = folder.policy(), offer.plan
    try:
        if policy.data is None:
            raise InputError("this site's data is not in a file")
        check = reading(
            policy.data,
            plan.study,
            decimal=policy.decimal,
            date_order=policy.date_order,
            encoding=policy.encoding,
            mapping=policy.mapping,
        )
    except InputError as error:
        check = {"error": str(error)}
    return (
        {"run": plan.run, "offered": offer.offered}
        | _study_facts(plan.study)
        | {
            "cohort": where_text(plan.study) or None,
            "trust": plan.study.trust,
            "epsilon": _planned_epsilon(plan.releases, policy.max_delta),
            "share": policy.cap.share_of(plan.releases),
            "study": plan.study.model_dump(mode="json", exclude_none=True),
            "check": check,
        }
    )


def say_offer(facts: dict[str, Any]) -> None:
    say(f"Run {facts['run']}, offered on {facts['offered'][:10]}: {facts['title'] or 'no title'}")
    say(f"  Job: {facts['job']}, with the label {facts['label'] or 'none'}")
    say(f"  Columns: {', '.join(facts['columns']) or 'none'}")
    if facts["scores"]:
        say(f"  It scores the model of run {facts['scores']}")
    if facts["cohort"]:
        say(f"  Only the rows where {facts['cohort']}")
    say(f"  Trust: {facts['trust'] or 'the mode with the least noise that all its sites accept'}")
    say(f"  Cost: ε = {rounded_up(facts['epsilon'])}, {facts['share']:.1%} of this site's budget.")
    if "error" in facts["check"]:
        say(f"This site's data does not fit it: {facts['check']['error']}")
    else:
        for line in facts["check"]["notes"]:
            say(line)
        say_reading(facts["check"])


def _study_facts(study: "Study") -> dict[str, Any]:
    columns = [name for name in study.columns_used if name != study.label]
    facts = {"columns": columns, "scores": study.scored and study.scored.run}
    return study.model_dump(include={"title", "job", "label"}) | facts
