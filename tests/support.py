"""Made-up data, an independent accountant, and ways to run the product."""

import json
from itertools import takewhile

import numpy as np
from flwr.app import Context, RecordDict
from harness import launcher

from hushfed.client import Site, client_app
from hushfed.client.source import Source
from hushfed.dp.ledger import Ledger
from hushfed.protos.flower import received
from hushfed.server import LocalGrid, PrivateStrategy
from hushfed.task.data.reader import Outline
from hushfed.task.data.sources import site_records
from hushfed.task.jobs.table import job_for
from hushfed.task.protocol.plan import make_plan
from hushfed.task.study import Study
from hushfed.task.tables import read_table

DECLARED = {"x": {"range": [-3, 3]}, "colour": {"categories": ["red", "blue"]}}


def people(rows, seed=0):
    generator = np.random.default_rng(seed)
    x, red = generator.normal(size=rows), generator.random(rows) < 0.5
    sick = generator.logistic(size=rows) < 3 * x + 2 * red - 1
    return {"x": x, "colour": np.where(red, "red", "blue"), "y": np.where(sick, "yes", "no")}


def study(**settings):
    return Study().replace(
        **{
            "label": "y",
            "classes": ["no", "yes"],
            "columns": DECLARED,
            "rounds": 10,
            "min_sites": 1,
            "trust": "central",
        }
        | settings
    )


def attempts_before_rounds(declared):
    early = takewhile(lambda stage: not stage.has_rounds, job_for(declared).stages)
    return sum(stage.attempts for stage in early)


def site(columns, guard=None, **keywords):
    table = read_table(columns)
    outline = Outline(rows=len(table), units=len(table))
    source = Source(lambda s: site_records(table, s), outline, "unchanged")
    return Site(source, guard, **keywords)


def site_data(member, declared):
    """A site's records as a study reads them."""
    return member.prepared(make_plan(declared))[0]


def deliver(member, request):
    """The site's reply to one request."""
    message = received(request.content(), "query", "", 1, 2)
    return client_app(lambda _: member)(message, Context(0, 2, {}, RecordDict(), {}))


class Tap(LocalGrid):
    """An in-process grid that records every exchange, and can change or drop replies."""

    def __init__(self, sites, change=lambda message, reply: [reply]):
        super().__init__(client_app(lambda c: sites[c.node_config["partition-id"]]), len(sites))
        self.change, self.exchanges = change, []

    def send_and_receive(self, messages, *, timeout=None):
        for message in messages:
            (reply,) = super().send_and_receive([message])
            self.exchanges.append((message, reply))
            yield from self.change(message, reply)


def train(grid, declared, ledger=None, num_rounds=None, **keywords):
    strategy = PrivateStrategy(declared, ledger or Ledger(None), **keywords)
    strategy.start(grid, num_rounds=num_rounds)
    return strategy.run()


def independent_epsilon(releases, delta):
    import dp_accounting as oracle

    accountant = oracle.pld.PLDAccountant()
    for release in releases:
        event = oracle.GaussianDpEvent(release["noise_multiplier"])
        event = oracle.PoissonSampledDpEvent(release["sampling_rate"], event)
        accountant.compose(event, release["count"])
    return accountant.get_epsilon(delta)


def hushfed(*arguments, cwd=None, expect=0):
    """Run the command as its own process."""
    done = launcher.run(["-m", "hushfed", *arguments], cwd=cwd)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == expect, done.stderr
    assert "Traceback" not in done.stderr
    return done


def hushfed_json(*arguments, **keywords):
    return json.loads(hushfed(*arguments, "--json", **keywords).stdout)
