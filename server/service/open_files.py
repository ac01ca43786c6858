"""The system's limit on open files, of which each site's connection is one."""

import sys
from contextlib import suppress

# For the coordinator's own: ledgers, checkpoints, the page and administration.
_OWN_FILES = 64


def make_room(sites: int) -> None:
    """Raise the soft limit as far as is useful and allowed.

    A site that reconnects has two connections, until the older one is found dead.
    """
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 4 * sites + _OWN_FILES
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft != resource.RLIM_INFINITY and soft < allowed:
            with suppress(ValueError, OSError):  # `shortage` reports what is left wanting
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def shortage(sites: int) -> str:
    """Why so many sites could not all connect, and what to do. It is empty if they could."""
    if sys.platform != "win32":
        import resource

        limit, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], sites + _OWN_FILES
        if limit != resource.RLIM_INFINITY and limit < needed:
            return (
                f"{sites:,} sites need {needed:,} open files, and the system allows the "
                f"coordinator {limit:,}. Raise its hard limit (`ulimit -Hn`, systemd's "
                "LimitNOFILE or Docker's --ulimit nofile), and start it again"
            )
    return ""
