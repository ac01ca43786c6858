"""Tests that start Ray. `test_ray.py` runs them in a network that has nothing but loopback."""

import ipaddress
import os
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
import ray
from support import hushfed_json, people, study

from hushfed.simulation.simulate import prepare
from hushfed.task.errors import InputError

if [name for _, name in socket.if_nameindex()] != ["lo"]:
    pytest.exit("run these through test_ray.py, which cuts Ray off from the network")

HEAD = "127.0.0.1:6379"


def custom_model(visit=lambda: None, poisoned=None):
    class Mean:  # local, so it travels by value
        scratch = np.zeros(2)

        def initial_parameters(self):
            return np.zeros(2)

        def clipped_sum(self, parameters, inputs, targets, clip):
            visit()
            if (inputs == poisoned).any():
                return np.full(2, 1e30)
            gaps = parameters - inputs
            norms = np.linalg.norm(gaps, axis=1, keepdims=True)
            return np.sum(gaps * clip / np.maximum(norms, clip), 0, out=self.scratch).copy()

        def predict(self, parameters, inputs):
            return inputs @ parameters[:, None]

    return Mean()


def arrays(engine, model, sites=5):
    data = {f"s{n}": (np.full((80, 2), float(n)), np.arange(80) % 2) for n in range(sites)}
    settings = {"rounds": 4, "sampling_rate": 0.5, "min_sites": 1, "adaptive_clipping": False}
    return prepare(data, model=model, engine=engine, seed=1, **settings)


def on_both(simulation_of, on_progress=lambda _: None):
    """The run on Ray, once it is found to be the run in this process."""
    local = simulation_of("local")
    there = replace(simulation_of("ray"), plan=local.plan).run(on_progress)
    here = local.run()
    assert np.abs(here.parameters).max() > 0.01
    np.testing.assert_allclose(there.parameters, here.parameters, rtol=1e-5, atol=1e-7)
    assert (there.epsilon, there.releases) == (here.epsilon, here.releases)
    assert there.record.sites == here.record.sites
    assert [(r.epsilon, r.absent) for r in there.record.history] == [
        (r.epsilon, r.absent) for r in here.record.history
    ]
    for name, estimate in here.metrics["private"].items():
        assert there.metrics["private"][name] == pytest.approx(estimate, abs=1e-3)
    return there


def test_local_workers_give_the_same_run_on_loopback_and_then_end():
    listening, started, environment = set(), set(), dict(os.environ)

    def look(progress):
        if progress.round == 1:
            sockets = psutil.net_connections()
            listening.update(s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN)
            started.update(psutil.Process().children(recursive=True))

    on_both(lambda engine: prepare(people(3000), study(), sites=7, seed=3, engine=engine), look)
    addresses = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in listening]
    assert addresses
    assert all(address.is_loopback for address in addresses), listening
    assert started
    assert not psutil.wait_procs(started, timeout=60)[1]
    assert not ray.is_initialized()
    assert dict(os.environ) == environment


def test_an_address_with_no_cluster_is_refused(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", HEAD)
    with pytest.raises(InputError, match=f"cannot use Ray at '{HEAD}'"):
        arrays("ray", custom_model()).run()


@pytest.fixture(scope="module")
def cluster():
    """Two nodes of one CPU each. They end with the namespace."""
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--disable-usage-stats"]
    node = ["--num-cpus=1", "--object-store-memory=100000000"]
    head = ["--head", "--port=6379", "--include-dashboard=false"]
    for role in (head, [f"--address={HEAD}"]):
        subprocess.run([*start, *node, *role], check=True, timeout=300)


def test_the_command_compares_on_a_cluster(cluster, tmp_path, monkeypatch):
    pd.DataFrame(people(2000)).to_csv(tmp_path / "people.csv", index=False)
    monkeypatch.setenv("RAY_ADDRESS", HEAD)
    words = ["simulate", "--data", "people.csv", "--label", "y", "--rounds", 10, "--seed", 2]
    here, there = (
        hushfed_json(*words, "--compare", "--engine", engine, "--out", engine, cwd=tmp_path)
        for engine in ("local", "ray")
    )
    assert there["releases"] == here["releases"]
    assert len(here["comparison"]) == 5
    for name, metrics in here["comparison"].items():
        assert there["comparison"][name] == pytest.approx(metrics, abs=1e-4)


@pytest.fixture(scope="module")
def connected(cluster):
    """A connection that the caller made, and that must outlive each run."""
    ray.init(HEAD, log_to_driver=False)
    yield
    assert ray.is_initialized()
    ray.shutdown()


def test_a_custom_model_runs_on_both_nodes_and_one_bad_site_is_absent_alone(
    connected, tmp_path, caplog
):
    def visit():
        if ray.is_initialized() and (context := ray.get_runtime_context()).get_actor_id():
            (tmp_path / f"{context.get_node_id()} {os.getpid()}").touch()

    caplog.set_level("INFO", "hushfed")
    run = on_both(lambda engine: arrays(engine, custom_model(visit, poisoned=2)))
    assert run.record.history[0].absent == ("s2",)
    nodes = sorted(path.name.split()[0] for path in tmp_path.iterdir())
    assert len(nodes) == 2
    assert nodes == sorted(node["NodeID"] for node in ray.nodes())
    # Once from each run: a worker's log reaches this process.
    assert caplog.messages.count(next(m for m in caplog.messages if "dropped" in m)) == 2


@pytest.mark.parametrize(
    ("visit", "error", "text"),
    [
        (lambda: 1 / 0, InputError, "^the model fails [^\n]*: division by zero$"),
        (lambda: os._exit(1), InputError, "a Ray worker was lost"),
        (threading.Lock().locked, InputError, "cannot be sent to Ray"),
    ],
)
def test_a_failure_names_its_cause(connected, visit, error, text):
    with pytest.raises(error, match=text):
        arrays("ray", custom_model(visit), sites=1).run()  # one worker to start
