"""Flower's own runtime on loopback: a SuperLink, its SuperNodes, and `flwr run`."""

from collections.abc import Sequence
from pathlib import Path

import tomli_w

from benchmarks.scripts.processes import HOST, Processes, free_port, listening


def start_superlink(group: Processes, node_configs: Sequence[str]) -> None:
    """One SuperNode for each config, like `'data="north.csv"'`. Nothing is installed for an app."""
    # The one wait that has a setting; by default a task is noticed up to a second late.
    group.environment.setdefault("FLWR_SUPEREXEC_TASK_POLL_INTERVAL", "0.1")
    port, local = free_port(), ("--insecure", "--host", HOST, "--port")
    group.start("flower-superlink", *local, port, "--disable-runtime-dependency-installation")
    group.wait_until(lambda: listening(port), timeout=180)
    address = f"{HOST}:{port}"
    for config in node_configs:
        options = ("--superlink", address, "--node-config", config)
        group.start("flower-supernode", *local, free_port(), *options)

    home = Path(group.environment["FLWR_HOME"])
    home.mkdir(exist_ok=True)
    connections = {"default": "loopback", "loopback": {"address": address, "insecure": True}}
    (home / "config.toml").write_text(tomli_w.dumps({"superlink": connections}))


def run_app(group: Processes, app: Path, run_config: str, timeout: float = 180) -> str:
    """The `ServerApp`'s log, once it has ended. `flwr run` succeeds even if the app fails."""
    command = ("flwr", "run", app, "loopback", "--stream", "--run-config", run_config)
    return group.output(*command, timeout=timeout)
