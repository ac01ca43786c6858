"""`open_site` and `server_app` where nothing outlasts a message and nodes come one by one."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Context, RecordDict
from support import attempts_before_rounds, people, site, site_data, study

import hushfed
from hushfed.client import client_app, open_site
from hushfed.dp.ledger import Ledger
from hushfed.server import LocalGrid, PrivateStrategy, server_app
from hushfed.task.errors import InputError, Refused

pytestmark = pytest.mark.usefixtures("quick_reading")

INPUTS = np.random.default_rng(0).normal(size=(4000, 3))
SLOPES = np.array([1.0, -1.0, 0.5])
ARRAYS = INPUTS, INPUTS @ SLOPES
ON_ARRAYS = hushfed.Study(input_shape=[3], label_range=[-5, 5], rounds=3, min_sites=2)


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


class Link:
    """Like Flower's grid, it goes through the messages twice. Each push shows one more node."""

    def __init__(self, app, nodes, lost=lambda message: False):
        self.local, self.lost = LocalGrid(app, nodes), lost
        self.shown, self.replies = 1, {}

    def get_node_ids(self):
        return self.local.get_node_ids()[: self.shown]

    def push_messages(self, messages):
        self.shown += 1
        for message in messages:
            message.metadata.__dict__["_message_id"] = message.object_id
        for reply in self.local.send_and_receive(m for m in messages if not self.lost(m)):
            self.replies[reply.metadata.reply_to_message_id] = reply
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, ids):
        return [self.replies.pop(key) for key in ids if key in self.replies]


def serve(app, grid):
    app(grid, Context(1, 0, {}, RecordDict(), {}))


def train(grid, declared):
    runs = []
    serve(server_app(lambda _: PrivateStrategy(declared, Ledger(None)), runs.append), grid)
    return runs[0]


def unguarded():
    return client_app(lambda _: site(people(200)))


def test_a_node_that_connects_during_the_offer_is_in_the_run():
    assert len(train(Link(unguarded(), 3), study(rounds=1, min_sites=2)).record.sites) == 3


def test_flower_s_grid_needs_min_sites():
    with pytest.raises(InputError, match="min_sites"):
        train(Link(unguarded(), 2), ON_ARRAYS.model_copy(update={"min_sites": None}))


def test_a_lost_reply_costs_its_site_one_round():
    declared = study(rounds=2, min_sites=2, holdout=0, round_deadline=2)
    first_round = str(attempts_before_rounds(declared) + 1)

    def lost(message):
        return message.metadata.group_id == first_round and message.metadata.dst_node_id == second

    link = Link(unguarded(), 2, lost)
    second = link.local.get_node_ids()[1]
    run = train(link, declared)
    assert [r.absent for r in run.record.history] == [(f"node-{second}",), ()]


def test_the_cap_holds_when_each_message_opens_the_site_anew(tmp_path):
    def site_of(context):
        number = context.node_config["partition-id"]
        return open_site(tmp_path / str(number), ARRAYS, max_epsilon=(1.2, 10)[number])

    def entries():
        with Ledger(tmp_path / "0/ledger.sqlite") as a, Ledger(tmp_path / "1/ledger.sqlite") as b:
            return a.entries(), b.entries()

    train(LocalGrid(client_app(site_of), 2), ON_ARRAYS)
    before = entries()
    with pytest.raises(Refused, match="budget") as refusal:
        train(LocalGrid(client_app(site_of), 2), ON_ARRAYS)
    assert len(refusal.value.reasons) == 1
    assert all(before)
    assert entries() == before


def test_a_folder_always_holds_out_the_same_units(tmp_path):
    first, again, other = (
        site_data(
            open_site(tmp_path / name, ARRAYS, max_epsilon=1, trust="central"),
            ON_ARRAYS.replace(holdout=0.1),
        ).held_out
        for name in "aab"
    )
    assert (first == again).all()
    assert (first != other).any()


def test_the_budget_cannot_be_started_afresh_by_accident(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("x,y\n1,no\n2,yes\n")
    open_site(tmp_path / "a", table, max_epsilon=1)
    with pytest.raises(Refused, match="has its ledger in"):
        open_site(tmp_path / "b", table, max_epsilon=1)
    with pytest.raises(InputError, match="cap is"):
        open_site(tmp_path / "a", table, max_epsilon=2)
    (tmp_path / "a" / "ledger.sqlite").unlink()
    with pytest.raises(Refused, match="is missing"):
        open_site(tmp_path / "a", table, max_epsilon=1)


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (ARRAYS, {"unit": "patient"}, "no unit column"),
        (INPUTS, {}, "a table's path, or"),
        ((INPUTS, SLOPES), {}, "one target for each input"),
        (ARRAYS, {"max_dleta": 1e-5}, "max_dleta"),
    ],
)
def test_bad_input_sets_no_cap(tmp_path, data, settings, cause):
    with pytest.raises(InputError, match=cause):
        open_site(tmp_path / "state", data, max_epsilon=1, **settings)
    assert not (tmp_path / "state" / "policy.json").exists()


class LeastSquares:
    def initial_parameters(self):
        return np.zeros(3)

    def clipped_sum(self, parameters, inputs, targets, clip):
        gradients = (inputs @ parameters - targets)[:, None] * inputs
        return (clip / np.maximum(np.linalg.norm(gradients, axis=1), clip)) @ gradients

    def predict(self, parameters, inputs):
        return inputs @ parameters


def run_snippet(number, home):
    page = (Path(__file__).parents[2] / "docs" / "flower.md").read_text()
    module = {}
    exec(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)[number], module)

    def client(message, context):
        name = home / str(context.node_config["partition-id"])
        context.node_config |= {"state": str(name), "data": f"{name}.csv", "max-epsilon": 3}
        return module["client"](message, context)

    serve(module["server"], LocalGrid(client, 2))
    (saved,) = (home / "runs").iterdir()
    return hushfed.load(saved)


@pytest.mark.long
def test_the_manual_s_app_for_tables_runs(tmp_path):
    for number in range(2):
        rows = (f"{age},no,{'yes' if age > 50 else 'no'}\n" for age in [*range(20, 80)] * 50)
        (tmp_path / f"{number}.csv").write_text("age,smoker,readmitted\n" + "".join(rows))
    run = run_snippet(0, tmp_path)
    assert list(run.predict({"age": [22, 78], "smoker": ["no", "no"]})) == ["no", "yes"]


@pytest.mark.long
def test_the_manual_s_app_for_arrays_runs(tmp_path, monkeypatch):
    own = SimpleNamespace(load_arrays=lambda _: ARRAYS, make_model=LeastSquares)
    monkeypatch.setitem(sys.modules, "task", own)
    assert np.abs(run_snippet(1, tmp_path).parameters - SLOPES).max() < 0.3
