"""The Ray engine. Whatever starts Ray is in `with_ray.py`, which runs in a network namespace."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from hypothesis import given
from hypothesis import strategies as st
from support import Tap, people, site, study, train

import hushfed
from hushfed.protos.flower import received
from hushfed.protos.vectors import pack
from hushfed.server.rounds.tally import Expected, Tally
from hushfed.task.errors import InputError

# Ray looks up cloud metadata addresses as it starts, so it gets a network with only loopback.
# The process namespace ends all that was started in it, and nothing else.
# The host's name is a second address there, which Ray would listen on if left to itself.
SET_UP = "ip link set lo up && ip address add 192.0.2.1/32 dev lo && hostname 192.0.2.1"
ISOLATED = (
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("--uts", "sh", "-c", f'{SET_UP} && "$@"', "sh"),
)


@pytest.mark.long
def test_on_local_workers_and_a_two_node_cluster():
    pytest.importorskip("ray")
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("cannot make a network namespace with `unshare` and `ip`")
    inner = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        Path(__file__).with_name("with_ray.py"),
    ]
    outer = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "PYTEST_"))}
    with TemporaryDirectory() as folder:  # short, since it will hold Ray's sockets
        done = subprocess.run(
            [*ISOLATED, *inner, "-p", "no:cacheprovider", "--basetemp", Path(folder, "tests")],
            env=outer | {"RAY_TMPDIR": folder, "HUSHFED_NO_SKIPS": "1"},
            capture_output=True,
            text=True,
            timeout=900,
        )
    assert done.returncode == 0, done.stdout + done.stderr


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r"hushfed\[ray\]"):
        hushfed.simulate(people(50), study(), engine="ray")


def test_an_unknown_engine_is_refused():
    with pytest.raises(InputError, match="engine must be local or ray, not 'spark'"):
        hushfed.simulate(people(50), study(), engine="spark")


def test_a_reply_cannot_vouch_for_another_site():
    def speak_for_all(message, reply):
        if message.metadata.message_type != "train":
            return [reply]
        nodes = grid.get_node_ids()
        if message.metadata.dst_node_id != nodes[0]:
            return []
        reply.content["present"] = ConfigRecord({"nodes": nodes})
        reply.__dict__.update(present=set(nodes), nodes=nodes)
        return [reply] * len(nodes)

    grid = Tap([site(people(100, seed)) for seed in range(3)], speak_for_all)
    run = train(grid, study(rounds=1))
    assert [set(r.absent) for r in run.record.history] == [set(run.record.sites[1:])]


def reply(node, values, group="1") -> Message:
    return received(RecordDict({"sum": pack(np.array(values, float))}), "train", group, node, 1)


def tally_of(replies, expected):
    tally = Tally(expected, (r.metadata.src_node_id for r in replies))
    tally.count(replies)
    return tally


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-99, 99) | st.just(np.nan))))
def test_any_grouping_gives_the_same_total_and_attendance(sites):
    expected = Expected("1", 1, 1.0)
    whole = Tally(expected, range(len(sites)))
    for worker in range(3):
        replies = [reply(n, [value]) for n, (held, value) in enumerate(sites) if held == worker]
        whole.merge(tally_of(replies, expected))
    assert whole.total == np.nansum([value for _, value in sites])
    assert whole.failures.keys() == {n for n, (_, value) in enumerate(sites) if np.isnan(value)}
    assert whole.present == set(range(len(sites))) - whole.failures.keys()
    assert not whole.waiting


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_unsigned_partial_sums_wrap(dtype):
    class Unsigned(Expected):
        def zeros(self):
            return np.zeros(self.size, dtype)

    whole, part = (Tally(Unsigned("1", 1, 1.0), []) for _ in range(2))
    whole.total[:], part.total[:] = np.iinfo(dtype).max, 8
    whole.merge(part)
    assert (whole.total.dtype, whole.total.tolist()) == (dtype, [7])


@pytest.mark.parametrize(("node", "group"), [(2, "1"), (9, "1"), (3, "0")])
def test_a_partial_sum_that_is_repeated_unasked_or_stale_adds_nothing(node, group):
    whole = Tally(Expected("1", 1, 1.0), [2, 3])
    whole.count([reply(2, [5])])
    with pytest.raises(ValueError, match="partial sum"):
        whole.merge(tally_of([reply(node, [1], group)], Expected(group, 1, 1.0)))
    assert (whole.total.tolist(), whole.present) == ([5], {2})
