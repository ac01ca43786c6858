"""A deployed round with four sites on loopback, against both of Flower's ways to deploy.

Hushfed always has mutual TLS. Flower has no TLS, and only ever echoes the vector.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks.harness import SCRIPTS, Row, Timing, require, side_by_side, speedup
from benchmarks.scripts.private_rounds import CENTRAL, ROWS, SITES, WIDTH, joined_hub, private_round
from benchmarks.scripts.processes import Processes, free_port, listening, processes
from benchmarks.scripts.superlink import run_app, start_superlink

ECHO_ROUNDS = {100_000: 60, 10_000_000: 1}  # in each turn, by the vector's size
ECHO_TARGETS = {10_000_000: 2}  # the shorter vector's time is nearly all gRPC's own
PRIVATE_ROUNDS = 200
SUPERLINK_ROUNDS = 3


def run() -> Iterator[Row]:
    yield from echo_rounds()
    with joined_hub(*CENTRAL) as hub:
        seconds, result = private_round(hub, hub.perceptron(WIDTH), PRIVATE_ROUNDS)
    size = len(result.parameters)
    ours = Timing(seconds, "mutual TLS, ledgers on disk")
    case = f"A private round, {SITES} sites of {ROWS:,} rows, {size:,} parameters"
    yield speedup(case, ours, superlink_round(size), 300)


def echo_rounds() -> Iterator[Row]:
    with processes() as group:
        servers = {
            "mutual TLS": _start_grid(group),
            f"Flower {require('flwr')} `start_server`, no TLS": _start_flower(group),
        }
        for size, rounds in ECHO_ROUNDS.items():
            trials = {n: partial(_time_echo, server, size, rounds) for n, server in servers.items()}
            side_by_side(trials, turns=1)  # to warm up
            ours, peer = (Timing(seconds, name) for name, seconds in side_by_side(trials).items())
            case = f"An echo round, {SITES} sites, {size:,} values"
            yield speedup(case, ours, peer, ECHO_TARGETS.get(size))


def superlink_round(size: int) -> Timing:
    with processes() as group:
        start_superlink(group, [f"site={n}" for n in range(SITES)])
        config = f"sites={SITES} size={size} rounds={SUPERLINK_ROUNDS}"
        log = run_app(group, SCRIPTS / "echo_app", config)
        times = [float(seconds) for seconds in re.findall(r"seconds=([\d.]+)", log)]
        if len(times) != SUPERLINK_ROUNDS:
            raise RuntimeError(f"the echo app failed:\n{log}")
    return Timing(median(times), f"Flower {require('flwr')} SuperLink, echo only, no TLS")


def _start_grid(group: Processes) -> subprocess.Popen[str]:
    script = (sys.executable, "-m", "benchmarks.scripts.grid_echo")
    server = group.start(*script, "server", SITES, group.folder / "hub", piped=True)
    for token in _answer(server).split():
        group.start(*script, "client", token)
    return server


def _start_flower(group: Processes) -> subprocess.Popen[str]:
    script, port = (sys.executable, "-m", "benchmarks.scripts.start_server_echo"), free_port()
    server = group.start(*script, "server", port, SITES, piped=True)
    group.wait_until(lambda: listening(port))
    for _ in range(SITES):
        group.start(*script, "client", port)
    return server


def _time_echo(server: subprocess.Popen[str], size: int, rounds: int) -> float:
    print(size, rounds, file=server.stdin, flush=True)
    return float(_answer(server))


def _answer(server: subprocess.Popen[str]) -> str:
    if not (server.stdout and (line := server.stdout.readline())):
        raise RuntimeError("the echo server ended")
    return str(line)
