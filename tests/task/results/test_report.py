import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from support import independent_epsilon, people, study

import hushfed
from hushfed.dp.release import Release
from hushfed.task.jobs.train.result import TrainedModel
from hushfed.task.protocol.plan import make_plan
from hushfed.task.protocol.receipt import Receipt, TermsUsed
from hushfed.task.results.record import PastAttempt
from hushfed.task.results.report import report_files
from hushfed.task.results.tradeoff import trade_off

RATES = [1e-3, 1e-2, 0.1, 0.3, 0.5, 0.9]
MARKUP = "</bdi></table><script>document.title='x'</script><img src=x>{{ 7*7 }}&amp;"


@pytest.fixture(scope="module")
def run():
    return hushfed.simulate([columns(1013, 1), columns(3167, 2)], study())


def columns(rows, seed):
    table = people(rows, seed)
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def changed(run, **fields):
    return replace(run, record=run.record.model_copy(update=fields))


def deployed(run, name="north", **fields):
    receipt = Receipt(
        plan=run.record.plan,
        releases=run.record.releases,
        answered=14,
        ended=True,
        share_left=0.62599,
        room_for=3,
        terms=TermsUsed(trust="distributed", honest=3, colluders=1),
        max_epsilon=4,
        max_delta=1e-5,
        fingerprint="ab" * 32,
    )
    history = (
        PastAttempt(1, 0.1, 1),
        PastAttempt(2, 0.2, 1, ("south",)),
        PastAttempt(3, 0.3, 1, ("south",)),
    )
    return changed(
        run,
        simulated=False,
        coordinator="cd" * 32,
        sites=(name, "south"),
        history=history,
        receipts={name: receipt},
        **fields,
    )


def facts(run):
    return json.loads(report_files(run.record, run.result, {})["report.json"])


@pytest.fixture
def show(page, tmp_path):
    def open_report(run):
        path = tmp_path / "report.html"
        path.write_bytes(run.files()["report.html"])
        page.goto(path.as_uri())
        return page

    return open_report


@pytest.mark.parametrize("noise", [0.02, 0.3, 0.5, 1, 2, 5, 50])
def test_the_bound_is_just_above_the_best_attack_on_a_gaussian(noise):
    attack = trade_off([Release("training", 2 * noise, 1, 4)], 1e-6)
    for rate in RATES:
        exact = norm.cdf(norm.ppf(rate) + 1 / noise)
        assert exact <= attack.found(rate) <= min(1.05 * exact, 1)


@pytest.mark.parametrize(("noise", "sampled"), [(0.5, 0.01), (1, 0.1), (0.7, 0.6), (4, 0.3)])
def test_the_bound_covers_both_attacks_on_a_sampled_gaussian(noise, sampled):
    attack = trade_off([Release("training", noise, sampled, 1)], 1e-6)
    for threshold in np.linspace(-4, 5, 40):
        absent = norm.sf(threshold)
        present = (1 - sampled) * absent + sampled * norm.sf(threshold - 1 / noise)
        assert attack.found(absent) >= present
        assert attack.found(1 - present) >= 1 - absent


def test_the_figures_agree_with_another_accountant(run):
    measured = facts(run)["measured"]
    assert run.epsilon <= measured["epsilon"] <= 1.001 * run.epsilon
    for index, release in enumerate(measured["releases"]):
        alone = independent_epsilon([release], run.delta)
        so_far = independent_epsilon(run.releases[: index + 1], run.delta)
        assert release["epsilon_alone"] == pytest.approx(alone, rel=5e-3)
        assert release["epsilon_so_far"] == pytest.approx(so_far, rel=5e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon": 1e-3},
        {"epsilon": 1000},
        {"delta": 1e-30},
        {"delta": 0.1},
        {"rounds": 1},
        {"rounds": 10**6, "sampling_rate": 1},
        {"accounting": "basic", "epsilon": 1e-3},
    ],
    ids=str,
)
def test_a_study_at_its_limits_gets_a_report(run, settings):
    plan = make_plan(study(**settings))
    extreme = changed(run, study=plan.study, releases=plan.releases, epsilon=plan.epsilon())
    for row in facts(extreme)["measured"]["attack"]:
        flagged = row["false_positive_rate"]
        plain = np.exp(min(plan.epsilon(), 50)) * flagged + plan.study.delta
        assert flagged <= row["max_true_positive_rate"] <= min(1.001 * plain, 1)


def test_a_saved_run_gives_the_same_report_again(run, tmp_path):
    run.save(tmp_path / "run")
    hashes = json.loads((tmp_path / "run/seal.json").read_text())["hashes"]
    content = {name: hashes[name] for name in reversed(hashes) if not name.startswith("report")}
    loaded = hushfed.load(tmp_path / "run")
    again = report_files(loaded.record, loaded.result, content)
    assert again == {n: (tmp_path / "run" / n).read_bytes() for n in ("report.html", "report.json")}


def test_page_one_holds_the_decision(run, show):
    text = show(run).inner_text("#decision")
    for words in ("This is a simulation", "One row", "ε = 1 ", "δ = 1e-06", "The coordinator."):
        assert words in text.replace("\n", " ")
    assert re.search(r"The coordinator\s+no guarantee", text)
    assert "No guarantee" not in text
    shown = float(re.search(r"flags 1% of non-members finds at most ([\d.]+)%", text)[1])
    bound = 100 * trade_off(run.record.releases, run.delta).found(0.01)
    assert bound <= shown < bound + 0.1


def test_a_seeded_run_promises_nothing(run, show):
    seeded = changed(run, seeded=True)
    page = show(seeded)
    assert page.locator(".banner").first.inner_text().startswith("No guarantee.")
    assert page.inner_text(".lead").startswith("Without the seed")
    assert (facts(seeded)["guarantee"], facts(run)["guarantee"]) == (False, True)


def test_a_deployment_shows_attendance_and_receipts(run, show):
    page = show(deployed(run))
    north, south = page.locator("#sites tbody tr").all_inner_texts()
    assert re.fullmatch(
        r"north\s+(ab){32}\s+3 of 3\s+14 of \d+\s+"
        r"Added at least 1/3 of the noise, .* all but 1, for the rest\s+"
        r"62.5% of the budget is left: room for 3 more like this run. The cap is ε = 4, δ = 1e-05.",
        north,
    )
    assert re.fullmatch(r"south\s+1 of 3\s+no receipt", south)
    assert "cd" * 32 in page.inner_text("#provenance")
    assert "simulat" not in page.inner_text("body").lower()


@pytest.mark.parametrize(
    ("trust", "trusted"),
    [("central", "The coordinator."), ("distributed", "The other sites"), ("local", "No one")],
)
def test_it_names_who_was_trusted_and_claims_no_more(run, show, trust, trusted):
    page = show(changed(run, study=study(trust=trust)))
    assert trusted in page.inner_text("#decision")
    assert ("The coordinator" in page.inner_text("#limits")) == (trust == "central")
    forbidden = r"anonym|complian|complies|GDPR|HIPAA|\b(1,?013|3,?167|4,?180)\b"
    assert not re.search(forbidden, page.inner_text("body"), re.IGNORECASE)


def test_names_that_hold_markup_stay_text(run, show):
    declared = study(
        model="linear",
        label=f"label{MARKUP}",
        classes=["no", f"class{MARKUP}"],
        unit=f"unit{MARKUP}",
        columns={f"column{MARKUP}": {"categories": [f"category{MARKUP}"]}},
    )
    facts = run.result.facts.model_copy(update={"unlearned": (f"unlearned{MARKUP}",)})
    run = replace(run, result=TrainedModel(declared, facts, run.parameters, None))
    page = show(deployed(run, f"site{MARKUP}", study=declared, stopped=f"stopped{MARKUP}"))
    text = page.inner_text("body")
    for name in ("label", "class", "unit", "column", "category", "site", "stopped", "unlearned"):
        assert name + MARKUP in text
    assert page.locator("script, img").count() == 0


def test_it_is_one_file_that_loads_nothing(run, page, show):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    show(run)
    assert (requests, complaints) == ([page.url], [])
    assert page.locator("script, link, [src], [href]:not([href^='#'])").count() == 0
    assert page.locator("#decision polyline").count() == 2
    assert page.locator("#budget polyline").count() == 6


@pytest.mark.parametrize("width", [380, 1200])
def test_nothing_runs_off_the_screen(run, page, show, width):
    page.set_viewport_size({"width": width, "height": 800})
    show(deployed(run, "n" * 64, study=study(unit="u" * 80, columns={"c" * 300: "number"})))
    too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).length"
    assert page.locator("html, .scroll").evaluate_all(too_wide) == 0


def test_the_fullest_decision_prints_on_one_sheet(run, show):
    declared = study(trust="distributed", unit="patient_identifier")
    page = show(changed(run, study=declared, seeded=True, stopped="too few sites answered"))
    page.evaluate("document.querySelectorAll('section:not(#decision)').forEach(e => e.remove())")
    assert len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) == 1
