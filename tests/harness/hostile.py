"""A real guarded site in this process, and a coordinator that sends it whatever it likes."""

import secrets
from collections import Counter

import numpy as np
from support import deliver

from hushfed.client import open_site
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.dp.release import Release
from hushfed.protos.messages import Failure, Request, sum_in
from hushfed.task.jobs.evaluate.saved import digest
from hushfed.task.jobs.table import job_for
from hushfed.task.protocol.plan import Plan


def write_table(path, columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def plan_with(declared, noise):
    """The job's own stages, with any noise."""
    stages = job_for(declared).stages
    releases = [Release(s.name, noise, s.sampling_rate, s.attempts) for s in stages]
    return Plan(run=secrets.token_hex(8), study=declared, releases=releases)


def scoring(declared, saved, parameters, groups=()):
    """The study that scores any `SavedModel`, with no saved run behind it."""
    scored = {"run": "0" * 16, "job": "train", "sites": [], "result": "0" * 64, "groups": groups}
    scored |= {"parameters": digest(parameters), "model": saved.model_dump_json()}
    return declared.replace(job="evaluate", scored=scored | {"inputs": len(declared.columns)})


class Target:
    def __init__(self, folder, data, **terms):
        if isinstance(data, dict):
            data = write_table(folder.with_suffix(".csv"), data)
        self.site = open_site(folder, data, **{"max_epsilon": 1000} | terms)
        self.attempts = Counter()

    def offer(self, plan, roster=""):
        reply = deliver(self.site, Request(plan.text, roster=roster))
        return Failure.of(reply) if reply.has_error() else reply

    def ask(self, plan, stage, query, parameters=None, *, roster="", seed=None):
        """With a seed, two sites draw the same slots and the same noise."""
        self.attempts[plan.key] += 1
        if seed is not None:
            self.site.prepared(plan)
            self.site.random = SecureRandom(seed)
        text, attempt = query.model_dump_json(), self.attempts[plan.key]
        reply = deliver(self.site, Request(plan.text, stage, text, attempt, parameters, roster))
        return Failure.of(reply) if reply.has_error() else sum_in(reply)


def form(reply):
    """All of a reply but its values."""
    if isinstance(reply, Failure):
        return reply
    return reply.dtype.name, reply.shape, bool(np.isfinite(reply).all())
