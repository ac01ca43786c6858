"""Who is invited, enrolled or revoked. It holds fingerprints, and no secret."""

import threading
import time
from pathlib import Path
from typing import Literal

from hushfed.server.service.open_files import shortage
from hushfed.task.errors import InputError, Refused
from hushfed.task.state import read_document, write_document
from hushfed.task.validation import Document

MAX_SITES = 1000
_LONGEST_NAME = 64


class Invitation(Document):
    guest: str
    expires: float


class Member(Document):
    name: str
    node: int
    fingerprint: str
    guest: str
    revoked: bool = False


class SiteList(Document):
    """The content of `sites.json`."""

    format: Literal[1] = 1
    invitations: dict[str, Invitation] = {}
    members: tuple[Member, ...] = ()


class Registry:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self.sites = read_document(SiteList, path) if path.exists() else SiteList()

    def members(self) -> list[Member]:
        """The sites in good standing."""
        return [member for member in self.sites.members if not member.revoked]

    def names(self) -> dict[int, str]:
        """Their names, by node id."""
        return {member.node: member.name for member in self.members()}

    def member(self, fingerprint: str) -> Member:
        found = next((m for m in self.sites.members if m.fingerprint == fingerprint), None)
        if found is None or found.revoked:
            raise Refused("this site was revoked" if found else "this site is not enrolled")
        return found

    def invite(self, name: str, guest: str, seconds: float) -> None:
        """A new invite replaces the name's earlier one."""
        if not (name.isprintable() and name == name.strip() and 0 < len(name) <= _LONGEST_NAME):
            raise InputError(f"a site's name is 1 to {_LONGEST_NAME} printable characters")
        with self._lock:
            if name in self.names().values():
                raise InputError(f"{name} is enrolled; revoke it first to enrol it again")
            invitations = {
                n: i for n, i in self.sites.invitations.items() if i.expires > time.time()
            }
            invitations[name] = Invitation(guest=guest, expires=time.time() + seconds)
            if (sites := len(invitations) + len(self.names())) > MAX_SITES:
                raise InputError(f"a coordinator takes at most {MAX_SITES:,} sites")
            if problem := shortage(sites):
                raise InputError(problem)
            self._write(invitations, self.sites.members)

    def enrol(self, guest: str, fingerprint: str) -> Member:
        from hushfed.protos.flower import FIRST_SITE_NODE  # `train` needs only `MAX_SITES`

        with self._lock:
            members, invitations = self.sites.members, dict(self.sites.invitations)
            if any((m.guest, m.fingerprint) == (guest, fingerprint) for m in members):
                return self.member(fingerprint)  # the site is asking again after a lost answer
            name = next((name for name, i in invitations.items() if i.guest == guest), None)
            if name is None or invitations.pop(name).expires < time.time():
                raise Refused("the token was used, replaced, revoked or has expired")
            if (
                any(fingerprint in (m.fingerprint, m.guest) for m in members)
                or fingerprint == guest
            ):
                raise Refused("a site must enrol with a new key")
            node = FIRST_SITE_NODE + len(members)
            member = Member(name=name, node=node, fingerprint=fingerprint, guest=guest)
            self._write(invitations, (*members, member))
            return member

    def revoke(self, name: str) -> list[int]:
        """The node ids that the name has had."""
        with self._lock:
            members, invitations = self.sites.members, dict(self.sites.invitations)
            nodes = [member.node for member in members if member.name == name]
            if invitations.pop(name, None) is None and not nodes:
                raise InputError(f"there is no site named {name!r}")
            cut = (m.model_copy(update={"revoked": True}) if m.name == name else m for m in members)
            self._write(invitations, tuple(cut))
            return nodes

    def _write(self, invitations: dict[str, Invitation], members: tuple[Member, ...]) -> None:
        sites = SiteList(invitations=invitations, members=members)
        write_document(self._path, sites)
        self.sites = sites
