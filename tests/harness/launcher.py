"""Python processes that start with Hushfed already imported.

The imports take over a second, which is more than most commands then work for. So a server imports
once, and forks each process. That has its own pid, folder, environment and files, takes signals,
and ends as any Python does, but for freeing its modules. What is settled at import, such as the
hash seed, is shared: the tests of the manual and of the containers cover a cold start, and
HUSHFED_COLD_START=1 makes all do so.
"""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

_COLD = bool(os.environ.get("HUSHFED_COLD_START")) or sys.platform != "linux"
_NOT_PRELOADED = "__main__", "torch", "ray"
_LOADED_ON_USE = "duckdb", "pydantic.v1", "uvicorn.protocols.http.auto"
_READ_AT_START = "PYTHON", "LD_PRELOAD"
_STARTING = threading.Lock()


def start(arguments, *, cwd, env, stdout, stderr, umask=-1, prefix=()):
    """Like `Popen` of `python -m MODULE ...` or `python SCRIPT ...`, with output to files."""
    arguments, env = list(map(str, arguments)), dict(os.environ if env is None else env)
    if _COLD or prefix:
        files = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        command = *prefix, sys.executable, *arguments
        return subprocess.Popen(command, cwd=cwd, env=env, umask=umask, **files)
    order = {
        "arguments": arguments,
        "cwd": str(Path(cwd or ".").resolve()),
        "env": env,
        "umask": umask,
    }
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs, _STARTING:
        server = _server(frozenset((k, v) for k, v in env.items() if k.startswith(_READ_AT_START)))
        socket.send_fds(server, [b"."], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
    ours.send(json.dumps(order).encode())
    return _Forked(arguments, ours)


def run(arguments, *, cwd=None, env=None, timeout=300):
    """Like `subprocess.run`, with the output captured as bytes."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = start(arguments, cwd=cwd, env=env, stdout=stdout, stderr=stderr)
        try:
            code = process.wait(timeout)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, code, stdout.read(), stderr.read())


class _Forked:
    """As much of `Popen` as the tests use. `line` brings the pid, and later the exit code."""

    def __init__(self, arguments, line):
        self.args, self._line, self.returncode = arguments, line, None
        self.pid = int(line.recv(32))

    def wait(self, timeout=None):
        if self.returncode is None:
            self._line.settimeout(timeout)
            try:
                self.returncode = int(self._line.recv(32))
            except (TimeoutError, BlockingIOError):
                raise subprocess.TimeoutExpired(self.args, timeout) from None
            self._line.close()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@cache
def _server(settings):
    """One for each set of the variables read at start: PYTHONPATH chooses the version."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    others = {
        k: v for k, v in os.environ.items() if not k.startswith((*_READ_AT_START, "HUSHFED_"))
    }
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno())],
            env=others | dict(settings),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def _preload(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not module.name.rpartition(".")[2].startswith(_NOT_PRELOADED):
            imported = import_module(module.name)
            if module.ispkg:
                _preload(imported)


def _warm_up():
    """The rest of what most processes would each begin with."""
    for name in _LOADED_ON_USE:
        import_module(name)
    models = import_module("pydantic").BaseModel.__subclasses__()
    while models:
        model = models.pop()
        models += model.__subclasses__()
        if model.__module__.startswith("hushfed."):
            model.model_rebuild(raise_errors=False)
    typer = import_module("typer.main")
    typer.get_command = cache(typer.get_command)
    typer.get_command(import_module("hushfed.cli").app)


def _end(codes):
    """The last exit handler. To free the modules would copy most of the server's memory."""
    if codes and isinstance(codes[0], int):
        with suppress(OSError, ValueError):  # which Python then reports in its own way
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(codes[0])


def _serve(requests):
    """Returns only in a new process, with its order."""
    while files := socket.recv_fds(requests, 1, 3)[1]:
        if not os.fork():
            requests.close()
            return _keep(*files)
        for file in files:
            os.close(file)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def _keep(line, stdout, stderr):
    """Fork again, and stay behind to report on the new process."""
    with socket.socket(fileno=line) as line:
        order = json.loads(line.recv(1 << 20))
        if pid := os.fork():
            with suppress(OSError):
                line.send(b"%d" % pid)
                # Not reaped until the other end hangs up, so a signal cannot reach a reused pid.
                end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
                line.send(b"%d" % (end.si_status * (1 if end.si_code == os.CLD_EXITED else -1)))
                line.recv(1)
            os.waitpid(pid, 0)
            os._exit(0)
    for source, target in ((stdout, 1), (stderr, 2)):
        os.dup2(source, target)
        os.close(source)
    return order


def _become(arguments, cwd, env, umask):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    if umask >= 0:
        os.umask(umask)
    if arguments[0] == "-m":
        sys.path.insert(0, cwd)
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, str(Path(arguments[0]).parent))
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # as the command does before it imports gRPC
    atexit.register(_end, codes := [])
    gc.disable()
    _preload(import_module("hushfed"))
    _warm_up()
    gc.freeze()
    gc.enable()
    assert len(list(Path("/proc/self/task").iterdir())) == 1, "a fork would lose a thread"
    try:
        _become(**_serve(socket.socket(fileno=int(sys.argv[1]))))
    except SystemExit as ending:
        codes.append(ending.code or 0)
        raise
    codes.append(0)
