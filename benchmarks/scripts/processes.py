"""Servers and their clients as child processes, on loopback, that end with a `with` block."""

import os
import socket
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.harness import as_installed

HOST = "127.0.0.1"
_ROOT = Path(__file__).parents[2]


class Processes:
    """Each one logs to a file in `folder`, which is also their home for Flower and Hushfed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs: dict[subprocess.Popen[str], Path] = {}
        self.environment = as_installed() | {
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            "FLWR_HOME": str(folder / "flwr"),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "XDG_DATA_HOME": str(folder / "data"),
            "no_proxy": HOST,
            # They share one machine's cores, where each would have its own.
            "OPENBLAS_NUM_THREADS": "1",
        }

    def start(self, *command: object, piped: bool = False) -> subprocess.Popen[str]:
        path = self.folder / f"{len(self.logs)}.log"
        with path.open("w") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
                cwd=_ROOT,
                env=self.environment,
                text=True,
            )
        self.logs[process] = path
        return process

    def output(self, *command: object, timeout: float = 120) -> str:
        """Run a command to its end, and return what it printed."""
        process = self.start(*command, piped=True)
        printed, _ = process.communicate(timeout=timeout)
        if process.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{printed}")
        return printed

    def wait_until(self, ready: Callable[[], object], timeout: float = 60) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            if any(process.poll() for process in self.logs) or time.monotonic() > deadline:
                raise RuntimeError("a process failed, or was not ready in time")
            time.sleep(0.1)

    def stop(self) -> None:
        running = [psutil.Process(process.pid) for process in self.logs if process.poll() is None]
        for member in running + [child for p in running for child in p.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        for process in self.logs:
            with process:  # closes its pipes, and waits for it
                pass


@contextmanager
def processes() -> Iterator[Processes]:
    """An error in the block carries the end of each log."""
    with TemporaryDirectory() as folder:
        group = Processes(Path(folder))
        try:
            yield group
        except Exception as error:
            for path in group.logs.values():
                error.add_note(f"{path.name}: {path.read_text()[-1500:]}")
            raise
        finally:
            group.stop()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
