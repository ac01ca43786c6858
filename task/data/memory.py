"""Whether a job fits in this machine's memory, and reusing one batch's memory for the next."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from hushfed.task.errors import InputError
from hushfed.task.study import Study

_PROCESS_BYTES = 200 << 20  # Python and the libraries
_USABLE_SHARE = 0.8  # the rest is for the records and the system
_INPUT_COPIES = 3  # the site's own, those in the study's types, and the usable rows of those
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class TooLarge(InputError):
    """The study's model is over a limit, or does not fit in memory."""


@runtime_checkable
class SizedJob(Protocol):
    """A job whose work can be too large for a machine."""

    def memory_needed(self) -> int:
        """The most bytes that one attempt takes in one process, from the study alone."""


def check_memory(job: object, roles: int = 1) -> None:
    """Raise `TooLarge` unless `job` fits in a process that is a site, a coordinator or both.

    It goes by all of the machine's memory, since what is free depends on the records.
    """
    if isinstance(job, SizedJob):
        advice = "shrink `hidden`, use fewer columns, or declare their categories"
        _check_fits("the model", roles * job.memory_needed(), advice)


def check_input_memory(study: Study, rows: int) -> None:
    """Raise `TooLarge` unless a public bound of `rows` fits in the types of the study's inputs."""
    each = sum(math.prod(one.shape) * np.dtype(one.type).itemsize for one in study.inputs.values())
    if each:
        advice = "declare narrower types, such as uint8 or float32"
        _check_fits(f"the inputs of up to {rows:,} examples", _INPUT_COPIES * rows * each, advice)


def _check_fits(what: str, size: int, advice: str) -> None:
    needed, limit = (_PROCESS_BYTES + size) / _USABLE_SHARE, memory_limit()
    if needed > limit:
        raise TooLarge(
            f"{what} may need {needed / 2**30:.1f} GiB of memory, and there is "
            f"{limit / 2**30:.1f} GiB here; {advice}"
        )


def memory_limit() -> float:
    """The least of the machine's bytes, its container's limit and the process's own."""
    if sys.platform == "win32":
        import win32api

        return float(win32api.GlobalMemoryStatusEx()["TotalPhys"])
    import resource

    own = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min((n for n in (physical, *own, *_group_limits()) if n > 0), default=math.inf)


def _group_limits() -> Iterator[int]:
    """Those of the process's control group and of the groups above it (cgroups(7))."""
    try:
        lines = os.fsdecode(_OWN_GROUPS.read_bytes()).splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers in ("", "memory"):  # version 2, or version 1
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for level in (group, *group.parents):
                with suppress(OSError, ValueError):  # it has none, or says "max"
                    yield int((_GROUPS / controllers / level / name).read_bytes())


def keep_freed_memory() -> None:
    """Without this, every batch faults its pages in anew, which can take half of its time.

    Once glibc has freed a block of under 32 MiB, it keeps twice as much for reuse (mallopt(3)).
    """
    np.empty(31 << 20, np.uint8)
