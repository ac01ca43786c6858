"""Commands that work out noise and ε. They read no data."""

import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hushfed.cli import options
from hushfed.cli.coordinator import BUDGET_HEADER, budget_cells
from hushfed.cli.output import note, say, say_json, say_table
from hushfed.dp.accounting.method_names import Method
from hushfed.task.figures import rounded_up

if TYPE_CHECKING:
    from hushfed.dp.release import Release
    from hushfed.task.protocol.plan import Plan


def plan(
    study: options.StudyFile,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    rounds: options.Rounds = None,
    sampling_rate: options.SamplingRate = None,
    accounting: options.Accounting = None,
    trust: options.TrustMode = None,
    sites: Annotated[
        int | None, Option(min=1, max=10_000, help="How many. [default: min_sites, or 3]")
    ] = None,
    people: Annotated[
        int | None,
        Option(min=1, max=10**10, help="Also show the precision to expect with so many."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE.svg", help="Draw ε against rounds to a new file.")
    ] = None,
    state: options.State = None,
    as_json: options.Json = False,
) -> None:
    """Show a study's noise and ε under every method, before spending any."""
    from hushfed.dp.accounting.method_names import METHODS
    from hushfed.dp.mechanisms.trust import TRUSTS, noise_factor
    from hushfed.task.errors import InputError
    from hushfed.task.files import write_new
    from hushfed.task.jobs.job import Outlook
    from hushfed.task.jobs.table import job_for
    from hushfed.task.protocol.observers import observer_epsilons
    from hushfed.task.protocol.plan import make_plan, tightest_releases
    from hushfed.task.results.brief import observers_text
    from hushfed.task.results.epsilon_chart import epsilon_chart
    from hushfed.task.study.file import read_study

    declared = read_study(study).replace(
        epsilon=epsilon,
        delta=delta,
        rounds=rounds,
        sampling_rate=sampling_rate,
        accounting=accounting,
        trust=trust,
    )
    chosen = make_plan(declared, tightest := tightest_releases(declared))
    methods = {method: _by_method(chosen, tightest, method) for method in METHODS}
    budgets = _site_budgets(state, chosen)
    most = sites or len(declared.only_sites) or declared.min_sites or 3
    fewest = min(declared.min_sites or most, most)
    observers = observer_epsilons(chosen, [most] * most, fewest)
    modes = {mode: noise_factor(mode, most, declared.colluders) for mode in TRUSTS}
    precision = None
    if people:
        factor = modes[declared.trust or "central"]
        noise = {release.purpose: factor * release.noise_multiplier for release in chosen.releases}
        precision = job_for(declared).precision(people, Outlook(("",) * most, noise))
    if plot:
        if plot.suffix.lower() != ".svg":
            raise InputError(f"the plot is an SVG, so name it {plot.with_suffix('.svg')}")
        write_new(plot, epsilon_chart(chosen).encode())
    if as_json:
        budget = {
            "epsilon": chosen.epsilon(),
            "delta": declared.delta,
            "observers": observers,
            "sites": most,
            "noise_by_trust": modes,
            "site_budgets": budgets,
        } | ({"precision": {row[0]: row[1] for row in precision.rows}} if precision else {})
        releases = [asdict(release) for release in chosen.releases]
        say_json(
            budget | {"accounting": declared.accounting, "releases": releases, "methods": methods}
        )
        return
    say_table(
        ["release", "count", "sampling rate", "noise multiplier"],
        (
            (r.purpose, r.count, f"{r.sampling_rate:g}", rounded_up(r.noise_multiplier))
            for r in chosen.releases
        ),
    )
    total = rounded_up(chosen.epsilon())
    say(f"Together, by {declared.accounting}: ε = {total}, δ = {declared.delta:g}.")
    say(observers_text(observers))
    if declared.trust is None:
        say(
            "That is under central trust, as in a simulation. Deployed sites may insist on another."
        )
    say_table(
        ["trust", f"noise in the total of {most:,} sites that have pinned each other"],
        ([mode, f"{factor:.2f}x"] for mode, factor in modes.items()),
    )
    say_table(
        ["method", f"a round's noise for ε = {declared.epsilon:g}", "ε of the plan above"],
        (
            [method, *("no bound" if x is None else rounded_up(x) for x in found.values())]
            for method, found in methods.items()
        ),
    )
    if precision:
        say(f"{precision.action}, expect:")
        say_table(precision.header, precision.rows)
        say(precision.explanation)
    if budgets:
        say_table(
            ["site", "state", *BUDGET_HEADER],
            ([site["name"], site["state"], *budget_cells(site)] for site in budgets),
        )


def _by_method(
    chosen: "Plan", tightest: list["Release"], method: Method
) -> dict[str, float | None]:
    """The noise that a method would need, and its ε for the plan. None where it has no bound."""
    from hushfed.dp.release import epsilon_of
    from hushfed.task.protocol.plan import OutOfReach, make_plan

    study, noise = chosen.study, None
    with suppress(OutOfReach):
        same = method == study.accounting
        other = chosen if same else make_plan(study.replace(accounting=method), tightest)
        noise = other.round_releases[0].noise_multiplier
    cost = epsilon_of(chosen.releases, study.delta, method)
    return {"noise_multiplier": noise, "epsilon": cost if math.isfinite(cost) else None}


def _site_budgets(given: Path | None, chosen: "Plan") -> list[dict[str, Any]] | None:
    """Whether the plan fits at each enrolled site. None unless a coordinator is running here."""
    from hushfed.task.state import COORDINATOR_FILE, SITE_FILE

    state = options.state_folder(given)
    if (state / COORDINATOR_FILE).exists():
        from hushfed.administer import is_running, overview

        if is_running(state):
            return [
                {key: site[key] for key in ("name", "state", "share_left", "fits")}
                for site in overview(state, chosen.text)["sites"]
                if site["state"] in ("connected", "offline")
            ]
    elif not given or (state / SITE_FILE).exists():
        return None
    note(f"No coordinator is running in {state}, so the sites' budgets are not shown.")
    return None


def epsilon(
    noise: Annotated[
        float | None, Option("--noise", "--noise-multiplier", help="The noise multiplier σ.")
    ] = None,
    rounds: Annotated[int | None, Option("--rounds", "--steps", help="How many rounds.")] = None,
    epsilon: Annotated[float | None, Option(help="The budget.")] = None,
    sampling_rate: Annotated[float, Option(help="The chance that a person joins a round.")] = 1.0,
    delta: Annotated[float, Option(help="The total δ.")] = 1e-6,
    accounting: options.Accounting = None,
    as_json: options.Json = False,
) -> None:
    """Given two of noise, rounds and ε, solve for the third."""
    from hushfed.dp import NoBracketIntervalFoundError, calibrate_dp_mechanism
    from hushfed.dp.accounting.methods import ACCOUNTANTS
    from hushfed.dp.release import Release, epsilon_of
    from hushfed.task.errors import InputError

    if [noise, rounds, epsilon].count(None) != 1:
        raise InputError("give exactly two of --noise, --rounds and --epsilon")
    method = accounting or "pld"

    def release(value: Any = None) -> Release:
        return Release(
            "",
            value if noise is None else noise,
            sampling_rate,
            value if rounds is None else rounds,
        )

    try:
        found = release()
        if epsilon is not None:
            found = release(
                calibrate_dp_mechanism(
                    ACCOUNTANTS[method],
                    lambda value: release(value).event,
                    epsilon,
                    delta,
                    discrete=rounds is None,
                )
            )
        cost = epsilon_of([found], delta, method)
    except NoBracketIntervalFoundError:
        unknown = "number of rounds" if rounds is None else "noise multiplier"
        raise InputError(f"no {unknown} up to a billion just meets ε = {epsilon}") from None
    except (ValueError, ArithmeticError) as error:
        raise InputError(str(error)) from None
    if as_json:
        answer = {"noise_multiplier": found.noise_multiplier, "rounds": found.count}
        given = {"sampling_rate": sampling_rate, "delta": delta, "accounting": method}
        say_json({"epsilon": cost if math.isfinite(cost) else None} | answer | given)
    else:
        say(
            f"ε = {rounded_up(cost)}, δ = {delta:g} by {method}: {found.count:,} rounds at "
            f"rate {sampling_rate:g} with noise multiplier {rounded_up(found.noise_multiplier)}"
        )
