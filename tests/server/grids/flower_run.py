"""Run an app on two nodes and print its log: `deployment|simulation APP HOME ROUNDS`.

It is a program of its own so that all of Flower's simulation can go in a network namespace.
"""

import sys
from pathlib import Path

import psutil
import tomli_w

from benchmarks.scripts.processes import HOST, free_port, listening, processes
from benchmarks.scripts.superlink import run_app, start_superlink


def start_simulation(group):
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        sys.exit("Ray is started only where there is nothing but loopback")
    port, options = free_port(), ("--simulation", "--disable-runtime-dependency-installation")
    group.start("flower-superlink", "--insecure", "--host", HOST, "--port", port, *options)
    group.wait_until(lambda: listening(port), timeout=180)
    connections = {"loopback": {"address": f"{HOST}:{port}", "insecure": True}}
    config = Path(group.environment["FLWR_HOME"], "config.toml")
    config.parent.mkdir(exist_ok=True)
    config.write_text(tomli_w.dumps({"superlink": {"default": "loopback"} | connections}))


def main(runtime, app, home, rounds):
    with processes() as group:
        group.environment |= {"XDG_DATA_HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
        group.environment["FLWR_SUPEREXEC_TASK_POLL_INTERVAL"] = "1"  # more often costs much CPU
        if runtime == "simulation":
            start_simulation(group)
        else:
            start_superlink(group, ["partition-id=0", "partition-id=1"])
        print(run_app(group, Path(app), f"rounds={rounds} holdout=0", timeout=900))


if __name__ == "__main__":
    main(*sys.argv[1:])
