"""Administration, on a socket that only the state folder's owner can reach."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from hushfed.dp.errors import PrivacyBudgetExhausted
from hushfed.dp.ledger import LedgerError
from hushfed.protos import admin_pb2 as admin
from hushfed.protos.admin_pb2_grpc import AdministrationServicer
from hushfed.server.service.gateway import Gateway
from hushfed.server.service.queue import RunQueue
from hushfed.server.service.terms import budget_advice
from hushfed.task.errors import InputError
from hushfed.task.protocol.plan import Plan
from hushfed.task.study import Study
from hushfed.task.validation import explained

Context = grpc.ServicerContext


class Administration(AdministrationServicer):
    def __init__(
        self, gateway: Gateway, runs: RunQueue, listen: str, address: str, page: str
    ) -> None:
        self._gateway, self._queue = gateway, runs
        self._listen, self._address, self._page = listen, address, page

    def overview(self, plan: Plan | None = None) -> admin.Overview:
        """The one source of what the page, the metrics, `status` and `sites` show."""
        sites = self._sites(plan)
        states = Counter(site.state for site in sites)
        return admin.Overview(
            listen=self._listen,
            address=self._address,
            page=self._page,
            fingerprint=self._gateway.authority.fingerprint,
            sites=sites,
            connected=states["connected"],
            enrolled=states["connected"] + states["offline"],
            invited=states["invited"],
            runs=[entry.status for entry in self._queue.runs.values()],
        )

    def _sites(self, plan: Plan | None) -> list[admin.SiteStatus]:
        """One for each name: its open invite, or else its latest enrolment."""
        gateway, sites = self._gateway, {}
        known, confirmed = gateway.registry.sites, gateway.terms.confirmations()
        connected = gateway.connected() - {m.node for m in known.members if m.revoked}
        # An offline site's cap may have changed since it last told of it.
        asked = {m.node for m in known.members if plan and plan.study.includes(m.name)}
        budgets = gateway.budgets.figures(connected - asked, None)
        budgets |= gateway.budgets.figures(connected & asked, plan)
        for member in known.members:
            away = "revoked" if member.revoked else "offline"
            sites[member.name] = admin.SiteStatus(
                name=member.name,
                state="connected" if member.node in connected else away,
                fingerprint=member.fingerprint,
                trust=gateway.terms.told[member.node].trust if member.node in confirmed else "",
                confirmed=confirmed.get(member.node, ""),
                **budgets.get(member.node, {}),
            )
        for name, invitation in known.invitations.items():
            if invitation.expires > time.time():
                sites[name] = admin.SiteStatus(name=name, state="invited")
        return list(sites.values())

    def _check_named(self, study: Study) -> None:
        enrolled = sorted(self._gateway.registry.names().values())
        for site in self._sites(None):
            if site.name in study.only_sites and site.name not in enrolled:
                how = "is revoked" if site.state == "revoked" else "is invited, and has yet to join"
                raise InputError(f"the site {site.name!r} {how}; `hushfed sites` lists the others")
        study.check_sites(enrolled)

    def Describe(self, request: admin.Nothing, context: Context) -> admin.Overview:
        return self.overview()

    def Preview(self, request: admin.Submission, context: Context) -> admin.Overview:
        with _reported(context), explained("the plan"):
            plan = Plan.model_validate_json(request.plan)
            self._check_named(plan.study)
            return self.overview(plan)

    def Invite(self, request: admin.InviteRequest, context: Context) -> admin.Token:
        with _reported(context):
            address = request.address or self._address
            return admin.Token(text=self._gateway.invite(request.name, address, request.hours))

    def Revoke(self, request: admin.SiteName, context: Context) -> admin.Nothing:
        with _reported(context):
            self._gateway.revoke(request.name)
        return admin.Nothing()

    def Submit(self, request: admin.Submission, context: Context) -> admin.Advice:
        with _reported(context), explained("the plan"):
            plan = Plan.model_validate_json(request.plan)
            refusals = []
            if plan.run not in self._queue.runs:
                self._check_named(plan.study)
                # Before the run can begin, or it would be counted against itself.
                refusals = budget_advice(self._sites(plan))
            self._queue.submit(plan, request.parameters)
        return admin.Advice(notes=refusals + self._gateway.terms.advice(plan.study))

    def Cancel(self, request: admin.RunId, context: Context) -> admin.Nothing:
        with _reported(context):
            self._queue.cancel(request.id)
        return admin.Nothing()

    def Watch(self, request: admin.RunId, context: Context) -> Iterator[admin.RunStatus]:
        with _reported(context):
            entry, shown = self._queue.find(request.id), None
        while context.is_active():
            ended, status = entry.ended, entry.status
            if status != shown:
                yield (shown := status)
            if ended:
                return
            time.sleep(0.05)

    def Fetch(self, request: admin.RunId, context: Context) -> Iterator[admin.FilePart]:
        with _reported(context):
            for name, content in self._queue.find(request.id).result_parts():
                yield admin.FilePart(name=name, content=content)


@contextmanager
def _reported(context: Context) -> Iterator[None]:
    try:
        yield
    except (PrivacyBudgetExhausted, LedgerError) as error:
        context.abort(grpc.StatusCode.PERMISSION_DENIED, str(error)[:2000])
    except (ValueError, OSError) as error:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])
