"""The live page, left open in Chromium while a real coordinator works, stops and comes back."""

import json
import re
import shutil
import signal
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
from harness.cluster import HUB
from harness.viewer import colour, get, row
from support import attempts_before_rounds, hushfed, hushfed_json, study

from hushfed.protos.admin_pb2 import InviteRequest
from hushfed.server.service.registry import Member, SiteList
from hushfed.task.state import write_document

TITLE = "Readmission <b>after</b> heart failure"
BEFORE_ROUNDS = attempts_before_rounds(study())


@pytest.fixture
def page(page):
    """Its timers run ten times as fast, so that a refresh takes 0.2 s."""
    page.add_init_script("{ const wait = setTimeout; setTimeout = (f, ms) => wait(f, ms / 10); }")
    return page


@pytest.fixture
def cluster(cluster):
    """Another test's coordinator could take the page's usual port during a restart."""
    cluster.hub_options = "--page", cluster.address
    return cluster


def reopen(cluster, url):
    cluster.spawn(HUB, "coordinator", "--listen", cluster.address, "--page", urlsplit(url).netloc)
    cluster.overview()


def hold_after_round(cluster, number):
    cluster.hold(HUB, BEFORE_ROUNDS + number + 1)
    cluster.until(lambda: cluster.made(HUB) == BEFORE_ROUNDS + number + 1)


def facts(page):
    terms, values = (page.locator(f"#run {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return {term: value.split("\n")[0] for term, value in zip(terms, values, strict=True)}


def drawn(page):
    """From their pixels: the dot and the line's corners, as shares of the rounds and the budget."""
    return page.evaluate(
        """() => {
            const box = name => document.querySelector(`#plot ${name}`).getBoundingClientRect();
            const middle = b => ({ x: b.x + b.width / 2, y: b.y + b.height / 2 });
            const [floor, budget] = [box(".axis"), box(".budget")];
            const [low, high] = [middle(floor).y, middle(budget).y];
            const share = ({ x, y }) => [(x - floor.x) / floor.width, (low - y) / (low - high)];
            const line = document.querySelector("#plot polyline");
            const corners = [...line.points].map(p => p.matrixTransform(line.getScreenCTM()));
            return [share(middle(box("circle"))), corners.map(share)];
        }"""
    )


def test_the_empty_page_leads_with_invite_and_join(cluster, page, expect):
    cluster.start()
    page.goto(cluster.overview().page)
    commands = page.locator("main > :first-child pre")
    steps = [re.compile(f"^hushfed {name} ") for name in ("invite", "join", "train")]
    expect(commands).to_have_text(steps)
    expect(page.locator("main section")).to_have_count(1)

    # Its own words, with the blanks filled in, enrol a site.
    invite, join, _ = (text.split()[1:] for text in commands.all_inner_texts())
    token = hushfed(*invite, "--state", cluster.root / HUB).stdout.strip()
    expect(row(page, "sites", "NAME")).to_contain_text("invited")
    expect(commands).to_have_text(steps)
    (cluster.root / "patients.csv").write_text("age\n" + "50\n61\n" * 50)
    cluster.spawn("site", *(token if word == "TOKEN" else word for word in join))
    expect(commands).to_have_text(steps[2:])


@pytest.mark.long
def test_a_run_says_what_it_is_and_its_plot_moves_and_outlives_a_restart(cluster, page, expect):
    cluster.start("north", "south", "west")
    url, began = cluster.overview().page, datetime.now(UTC).replace(microsecond=0)
    page.goto(url)
    cluster.hold(HUB, 1)
    run = cluster.submit(
        title=TITLE, rounds=20, epsilon=2, trust=None, only_sites=["south", "north"]
    )
    queued = cluster.submit(trust=None, min_sites=9)
    expect(row(page, "runs", queued)).to_contain_text(re.compile("queued.*not settled", re.S))

    dots = []
    for number in (3, 11):
        hold_after_round(cluster, number)
        expect(page.locator("#run")).to_contain_text(f"{number} of 20")
        status, (dot, line) = cluster.status(run), drawn(page)
        spent = status.epsilon / status.planned_epsilon
        assert dot == pytest.approx([number / 20, spent], abs=0.005)
        assert [*line[0], *line[-1]] == pytest.approx([0, 0, *dot], abs=0.005)
        figure = facts(page)["ε spent"]
        assert 0 <= float(figure.split()[0]) - status.epsilon < 1e-3
        expect(row(page, "runs", run).locator(".spent")).to_have_text(figure)
        expect(page.locator("#plot .now")).to_have_text(f"ε = {figure.split()[0]}")
        dots.append(dot)
    assert 0 < dots[0][1] < dots[1][1] < 1
    expect(row(page, "runs", run).get_by_role("link", name="Report")).to_have_count(0)
    assert get(f"{url}runs/{run}/report.html").status == 404

    cluster.kill(HUB)
    cluster.let_go(HUB)
    reopen(cluster, url)
    cluster.reaches(run, "finished")
    row(page, "runs", run).get_by_role("link", name=TITLE).click()
    expect(page.locator("#run")).to_contain_text("finished")
    record, (_, whole) = cluster.record(run), drawn(page)
    assert whole[: len(line) - 2] == [pytest.approx(corner, abs=0.005) for corner in line[:-2]]
    assert all(list(axis) == sorted(axis) for axis in zip(*whole, strict=True))
    for past in record["history"]:
        if not past["lost"]:  # the line passes through what the run itself recorded
            level = past["epsilon"] / record["epsilon"]
            across = [x for x, y in whole if y == pytest.approx(level, abs=0.002)]
            assert min(across) - 0.005 <= past["number"] / 20 <= max(across) + 0.005

    state = "--state", cluster.root / HUB
    told = hushfed_json("status", *state)["runs"][0]
    assert began <= datetime.fromisoformat(told["submitted"]) <= datetime.now(UTC)
    assert (told["title"], told["job"], told["trust"]) == (TITLE, "train", "central")
    assert (told["first_sites"], told["site_count"]) == (record["sites"], 2)
    assert (told["trust"], told["planned_epsilon"]) == (record["study"]["trust"], record["epsilon"])
    when = told["submitted"][:16].replace("T", " ") + " UTC"
    expected = {"Job": "train", "Trust": "central", "Sites": "north, south", "Submitted": when}
    assert facts(page).items() >= expected.items()
    said = hushfed("status", *state).stdout
    for text in (TITLE, *expected.values()):
        assert text in said
        expect(row(page, "runs", run)).to_contain_text(text)

    # An ended run is the same after a restart, and 0.1.0's left its sites only in its result.
    (before := cluster.status(run)).ClearField("purpose")
    cluster.restart(HUB)
    assert cluster.status(run) == before
    (cluster.folder(run) / "spent.json").unlink()
    cluster.restart(HUB)
    assert cluster.status(run).first_sites == before.first_sites
    page.goto(f"{cluster.overview().page}?run={run}")
    dot, line = drawn(page)
    assert line == [pytest.approx(dot, abs=0.005)]


@pytest.mark.long
def test_a_refresh_takes_neither_the_selection_nor_the_focus(cluster, page, expect):
    cluster.start("north")
    cluster.hold(HUB, 1)
    run = cluster.submit(title=TITLE, rounds=20)
    hold_after_round(cluster, 9)
    page.goto(cluster.overview().page)
    link = row(page, "runs", run).get_by_role("link", name=TITLE)
    link.focus()

    def select(locator):
        locator.evaluate(
            """({ firstChild: text }) =>
                getSelection().setBaseAndExtent(text, 0, text, text.length)"""
        )

    def selected():
        return page.evaluate("getSelection().toString()")

    select(row(page, "runs", run).locator("[data-title=Round]"))
    assert selected() == "9 of 20"
    hold_after_round(cluster, 10)
    expect(row(page, "runs", run)).to_contain_text("10 of 20")
    assert selected() == "10 of 20"

    # Rows come in above, a link joins the row, and another run takes over the top of the page.
    select(row(page, "runs", run).locator("code"))
    waits = cluster.submit(min_sites=2)
    with cluster.administration() as hub:
        hub.Invite(InviteRequest(name="east", hours=1))
    cluster.let_go(HUB)
    expect(page.locator("#run")).to_contain_text(re.compile(f"{waits}.*1 of the 2 needed", re.S))
    expect(row(page, "runs", run).get_by_role("link", name="Report")).to_be_visible()
    assert selected() == run
    expect(link).to_be_focused()

    edited = page.locator("main").inner_html()
    page.reload()
    assert page.locator("main").inner_html() == edited


@pytest.mark.long
def test_nothing_looks_live_while_the_coordinator_is_down(cluster, page, expect):
    cluster.start("north")
    run, url = cluster.submit(min_sites=2), cluster.overview().page
    cluster.reaches(run, "waiting")
    page.goto(url)

    def looks_live():
        marks = page.locator(".state").all()
        colours = [colour(mark, "color", "::before") for mark in marks]
        colours += [colour(page.locator("#plot circle"), "fill")]
        words = page.locator("main").aria_snapshot()
        return {
            page.get_by_role("alert").is_hidden(),
            page.locator("#live").is_visible(),
            page.title().startswith("Hushfed"),
            "was connected" not in words,
            "was waiting" not in words,
            "as last heard" not in page.locator("header").aria_snapshot(),
            *(max(levels) - min(levels) > 40 for levels in colours),
        }

    assert looks_live() == {True}
    cluster.kill(HUB)
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"said at .*\d UTC"))
    assert looks_live() == {False}

    reopen(cluster, url)
    expect(page.get_by_role("alert")).to_be_hidden()
    cluster.reaches(run, "waiting")
    expect(page.locator("#run .state")).to_have_text("waiting")
    expect(page.locator("#sites .state")).to_have_text("connected")
    assert looks_live() == {True}

    cluster.processes[HUB].send_signal(signal.SIGSTOP)  # it hangs, with its port open
    expect(page.get_by_role("alert")).to_be_visible()
    assert looks_live() == {False}


@pytest.mark.long
def test_it_stays_light_with_a_thousand_sites_and_runs(cluster, page, expect):
    cluster.start("north")
    first = cluster.submit(title=TITLE)
    cluster.reaches(first, "finished")
    cluster.kill(HUB)
    names = [f"hospital {number:03}" for number in range(999)]
    listed = SiteList.model_validate_json((path := cluster.root / HUB / "sites.json").read_text())
    (north,) = listed.members
    others = (
        Member(name=name, node=north.node + 1 + n, fingerprint=f"{n:064x}", guest=f"{n:064x}")
        for n, name in enumerate(names)
    )
    write_document(path, SiteList(members=(north, *others)))
    plan, spent = (
        json.loads((cluster.folder(first) / name).read_text())
        for name in ("plan.json", "spent.json")
    )
    for number in range(999):
        (folder := cluster.folder(f"{number:016x}")).mkdir()
        plan["plan"]["run"], plan["submitted"] = folder.name, plan["submitted"] + 1
        (folder / "plan.json").write_text(json.dumps(plan))
        everyone = {"site_count": 1000, "first_sites": names[:10]}
        (folder / "spent.json").write_text(json.dumps(spent | everyone))
        shutil.copy(cluster.folder(first) / "outcome.json", folder)
    cluster.restart(HUB)
    cluster.until(cluster.connected)

    url = cluster.overview().page
    assert len(get(url).text) < 50_000
    page.goto(url)
    assert page.locator("*").count() < 1500
    expect(page.locator("#summary")).to_contain_text("1 of 1,000")
    expect(row(page, "runs", f"{998:016x}")).to_contain_text("hospital 002 and 997 more")
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#runs nav")).to_contain_text("21 to 40 of 1,000")
    page.get_by_role("link", name="1 connected").click()
    expect(page.locator("#sites tbody th")).to_have_text(["north"])
    page.goto(f"{url}?runs=99&sites=20")
    expect(page.locator("#runs tbody tr").last).to_contain_text(first)
    expect(page.locator("#sites tbody th")).to_have_text([*names[950:], "north"])
    assert len(hushfed_json("status", "--state", cluster.root / HUB)["runs"]) == 1000
