import base64
import json
import re
from dataclasses import replace
from datetime import date
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from scipy.stats import norm
from support import independent_epsilon, people, study

import hushfed
from hushfed.dp.mechanisms.trust import honest_sites
from hushfed.dp.release import Release
from hushfed.task.jobs.train.result import TrainedModel
from hushfed.task.protocol.observers import observer_epsilons
from hushfed.task.protocol.plan import make_plan
from hushfed.task.protocol.receipt import Receipt, TermsUsed
from hushfed.task.results.plain_words import factor_text, one_in, protection
from hushfed.task.results.record import PastAttempt
from hushfed.task.results.report import report_files
from hushfed.task.results.tradeoff import trade_off

RATES = [1e-3, 1e-2, 0.1, 0.3, 0.5, 0.9]
MARKUP = "</bdi></table><script>document.title='x'</script><img src=x>{{ 7*7 }}&amp;"
SHADES = """async url => {
  const image = new Image(); image.src = url; await image.decode();
  const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
  canvas.drawImage(image, 0, 0);
  const all = canvas.getImageData(0, 0, image.width, image.height).data;
  const greens = all.filter((_, n) => n % 4 == 1).sort();
  return [greens[0], greens[greens.length >> 1], greens.at(-1)];
}"""


@pytest.fixture(scope="module")
def run():
    """With a guarantee, so with no seed. Its figures shape the page, so they must not vary."""
    with patch("secrets.randbits", Random(0).getrandbits):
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


def replanned(run, **settings):
    plan = make_plan(study(**settings))
    sites = len(run.record.sites)
    honest = [honest_sites(plan.study.trust, sites, plan.study.colluders)] * sites
    return changed(
        run,
        study=plan.study,
        releases=plan.releases,
        epsilon=plan.epsilon(),
        observers=observer_epsilons(plan, honest, sites),
    )


@pytest.mark.parametrize("noise", [0.2, 0.5, 1, 4, 50])
def test_no_guess_about_a_gaussian_is_right_more_often_than_page_one_says(noise):
    exact = norm.cdf(0.5 / noise)
    attack = trade_off([Release("training", noise, 1, 1)], 1e-6)
    assert exact <= attack.right_guesses() <= exact + 1e-3
    assert 100 * exact <= protection(1, 1e-6, attack).right_in_100 < 100 * exact + 1.1


def test_figures_in_words_never_flatter():
    assert [one_in(delta) for delta in (0.1, 1e-5, 3e-6, 1e-6, 4e-7, 1e-9, 1e-30)] == [
        f"one in {odds}"
        for odds in (
            "10",
            "100,000",
            "330,000",
            "a million",
            "2.5 million",
            "a billion",
            "a trillion",
        )
    ]
    assert [factor_text(epsilon) for epsilon in (0.001, 1, 8, 50, 1000)] == [
        "1.002",
        "2.8",
        "3,000",
        "a number with 22 digits",
        "a number with 435 digits",
    ]


def test_page_one_answers_a_lay_reader(run, show):
    declared = study(title="Who needs a follow-up call", where={"x": {"at_least": 0}})
    page = show(deployed(run, study=declared))
    for part, words in {
        "whose": "People with records at 2 sites: north and south. Only rows where x is at least 0",
        "purpose": "follow-up call\nTo build a model that predicts whether y is yes, from",
        "strength": "by 2.8 (set by ε), and add one in a million",
        "trust": "The coordinator.",
        "caveat": "What is true of people in general is not hidden",
        "checks": "hushfed verify on its folder. It must pass, and name the fingerprints",
    }.items():
        assert words in page.inner_text(f"#decision #{part}")
    assert page.locator("#checks li").count() == 3
    assert "just one row" in page.inner_text("#checks")
    right = int(re.search(r"at most (\d+) times in 100", page.inner_text(".lead"))[1])
    assert 50 < right <= 100 * (np.e + run.delta) / (1 + np.e)
    assert not re.search(r"\bunit|member|No guarantee\.", page.inner_text("#decision"))

    page = show(changed(run, study=study(unit="patient"), stopped="too few sites answered"))
    for words in (
        "All rows with the same patient count as one person",
        "just one patient",
        "stopped early: too few sites answered",
        "has no title",
        "This run is unsigned",
    ):
        assert words in page.inner_text("#decision")


def test_page_one_says_what_each_job_was_for(run, show):
    tables = [people(1500, seed) for seed in (1, 2)]
    for settings, words in (
        ({"job": "describe"}, "To describe these people as a group"),
        ({"job": "estimate"}, "To estimate how y is related to"),
    ):
        assert words in show(hushfed.simulate(tables, study(**settings))).inner_text("#purpose")
    scored = hushfed.simulate(tables, job="evaluate", run=run)
    assert "existing model predicts whether y is yes" in show(scored).inner_text("#purpose")


def test_a_large_epsilon_does_not_look_like_a_small_one(run, show):
    seen = []
    for epsilon in (1, 8, 50):
        page = show(replanned(run, epsilon=epsilon))
        colour = page.locator(".grade").evaluate("e => getComputedStyle(e).color")
        width = page.locator(".gauge div").bounding_box()["width"]
        seen.append((page.inner_text(".grade").split()[0], colour, width))
    grades, colours, widths = zip(*seen, strict=True)
    assert (grades, len(set(colours))) == (("Strong", "Weak", "Almost"), 3)
    assert 4 * widths[0] < widths[1] < widths[2]
    assert "nearly every time" in page.inner_text(".lead")


def test_a_seeded_run_promises_nothing(run, show):
    seeded = changed(run, seeded=True)
    page = show(seeded)
    assert page.locator(".banner").first.inner_text().startswith("No guarantee.")
    assert page.inner_text(".grade").startswith("No protection")
    assert "only without the seed" in page.inner_text(".lead")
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


@pytest.mark.long(after=1)
@pytest.mark.parametrize(
    ("trust", "sites", "colluders", "trusted"),
    [
        ("central", 3, 1, "There is no guarantee against it"),
        ("distributed", 3, 1, "The other sites, in part"),
        ("distributed", 3, 0, "against it the protection is weaker"),
        ("distributed", 2, 1, "No one outside a person's own site"),
        ("distributed", 1, 1, "No one outside the site"),
        ("local", 3, 1, "No one outside a person's own site"),
    ],
)
def test_it_names_who_was_trusted_and_claims_no_more(run, show, trust, sites, colluders, trusted):
    run = changed(run, sites=("a", "b", "c")[:sites])
    page = show(replanned(run, trust=trust, colluders=colluders))
    assert trusted in page.inner_text("#trust")
    assert ("weaker" in page.inner_text("#trust")) == (not colluders)
    text = page.inner_text("#decision") + page.inner_text("#privacy")
    assert sites > 1 or not re.search(r"other site|several sites|peers", text)
    assert ("Another site" in page.inner_text("#observers")) == (sites > 1)
    assert ("The coordinator" in page.inner_text("#limits")) == (trust == "central")
    forbidden = r"anonym|complian|complies|GDPR|HIPAA|\b(1,?013|3,?167|4,?180)\b"
    assert not re.search(forbidden, page.inner_text("body"), re.IGNORECASE)


def test_in_a_deployment_the_receipts_say_who_was_trusted(run, show):
    run = deployed(run, study=study(trust="distributed"))
    assert "as far as this report can show" in show(run).inner_text("#trust")
    unpinned = TermsUsed(trust="distributed", honest=1, colluders=1)
    receipt = run.record.receipts["north"].model_copy(update={"terms": unpinned})
    receipts, observers = dict.fromkeys("abc", receipt), run.record.observers | {"coordinator": 1}
    run = changed(run, sites=tuple(receipts), receipts=receipts, observers=observers)
    assert "No one outside" in show(run).inner_text("#trust")


def test_part_two_has_metrics_beside_guessing_calibration_and_columns(run, show):
    page = show(run)
    titles = [
        title.removesuffix(" measured") for title in page.locator("#result h2").all_inner_texts()
    ]
    assert titles[:3] == ["How good the model is", "Calibration", "What the model relies on"]
    assert re.search(r"AUC\s+0\.\d+ \(.*\)\s+0.500", page.inner_text("#metrics"))
    assert "Observed share that are yes" in page.locator("#result svg title").all_text_contents()


@pytest.mark.parametrize("width", [380, 1200])
def test_declarations_read_as_typed_and_names_stay_whole(run, page, show, width):
    declared = {
        "primary_diagnosis_code": {"categories": [f"diagnosis{n}" for n in range(3000)]},
        "admitted": {"kind": "date", "range": [date(2020, 1, 1), date(2026, 1, 1)]},
        "age": {"range": [18, 99.5]},
    }
    page.set_viewport_size({"width": width, "height": 800})
    show(deployed(run, "Rigshospitalet_Glostrup", study=study(columns=declared)))
    for words in ("2020-01-01 to 2026-01-01", "18 to 99.5", "diagnosis18 and 2,981 more"):
        assert words in page.inner_text("#public")
    broken = "all => all.filter(e => !/\\s/.test(e.innerText) && e.getClientRects().length > 1)"
    assert page.locator("table bdi").evaluate_all(f"{broken}.map(e => e.innerText)") == []


@pytest.mark.long
def test_it_follows_dark_mode_on_a_screen_and_not_on_paper(run, page, show):
    def shades(selector):
        """Of the darkest, the middle and the lightest pixel, from 0 to 255."""
        shot = base64.b64encode(page.locator(selector).first.screenshot()).decode()
        return reader.evaluate(SHADES, f"data:image/png;base64,{shot}")

    show(run)
    reader = page.context.new_page()
    page.emulate_media(color_scheme="dark")
    for selector in (".verdict", ".banner", "#result svg", "#attack svg"):
        _, background, ink = shades(selector)
        assert background < 60 < 180 < ink
    page.emulate_media(media="print")
    ink, background, _ = shades("#attack")
    assert ink < 60 < 240 < background


def test_names_that_hold_markup_stay_text(run, show):
    declared = study(
        model="mlp",
        title=f"title{MARKUP}",
        where={f"column{MARKUP}": [f"category{MARKUP}"]},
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
    assert f"title{MARKUP}" in page.inner_text("#purpose")
    assert page.title().endswith(MARKUP)
    assert page.locator("script, img").count() == 0


def test_it_is_one_file_that_loads_nothing(run, page, show):
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    show(run)
    assert (requests, complaints) == ([page.url], [])
    assert page.locator("script, link, [src], [href]:not([href^='#'])").count() == 0
    assert page.locator("#attack polyline").count() == 2
    assert page.locator("#budget polyline").count() == 6


@pytest.mark.parametrize("width", [380, 1200])
def test_nothing_runs_off_the_screen(run, page, show, width):
    page.set_viewport_size({"width": width, "height": 800})
    show(deployed(run, "n" * 64, study=study(unit="u" * 80, columns={"c" * 300: "number"})))
    too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).length"
    assert page.locator("html, .scroll").evaluate_all(too_wide) == 0


def test_the_fullest_decision_prints_on_one_sheet(run, show):
    def long(word, letters=300):
        return (f"{word} " * letters)[:letters].strip()

    declared = study(
        trust="distributed",
        colluders=0,
        read_from_data=["columns"],
        title=long("Readmission", 200),
        unit=long("Patient"),
        label=long("Outcome"),
        classes=["no", long("Died")],
        columns={long(f"Measure{n}", 30): "number" for n in range(40)},
        where={long(f"Measure{n}", 30): {"at_least": 1} for n in range(9)},
    )
    sites = tuple(long(f"Hospital{n}", 36) for n in range(200))
    observers = {"public": 1, "another_site": 1.5, "coordinator": 1}
    facts = run.result.facts.model_copy(update={"beats_guessing": False})
    run = replace(run, result=TrainedModel(run.study, facts, run.parameters, None))
    fields = {"seeded": True, "stopped": long("cancelled"), "observers": observers}
    page = show(changed(run, study=declared, sites=sites, **fields))
    assert "and 197 more" in page.inner_text("#whose")
    assert "read from the data with no noise" in page.inner_text("#caveat")
    page.evaluate("document.querySelectorAll('.part').forEach(e => e.remove())")
    assert len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) == 1
