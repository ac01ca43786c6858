"""The live page. It shows the overview and the reports, which hold nothing un-noised."""

import ipaddress
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from prometheus_client import CONTENT_TYPE_LATEST

from hushfed.protos.admin_pb2 import Overview
from hushfed.protos.channel import split_address
from hushfed.server.page.listing import View, listing
from hushfed.server.page.metrics import exposition
from hushfed.server.page.plot import progress_plot
from hushfed.server.service.queue import RunQueue
from hushfed.server.service.queued_run import QueuedRun
from hushfed.task.figures import rounded_up
from hushfed.task.status_words import sites_of, trust_of, utc_minute

log = logging.getLogger("hushfed.coordinator")

_RUNS_A_PAGE, _SITES_A_PAGE = 20, 50
_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_PAGE_POLICY = _NOTHING + "".join(
    f"; {k}-src 'self'" for k in ("script", "style", "img", "connect")
)
_REPORT_POLICY = f"{_NOTHING}; style-src 'unsafe-inline'; img-src data:"  # it is one file
_HEADERS = {
    "Content-Security-Policy": _PAGE_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_templates = Environment(
    loader=PackageLoader("hushfed.server.page"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(rounded_up=rounded_up, utc_minute=utc_minute, number="{:,}".format)
_templates.globals.update(sites_of=sites_of, trust_of=trust_of, progress_plot=progress_plot)


def page_app(overview: Callable[[], Overview], queue: RunQueue, names: Collection[str]) -> FastAPI:
    """`names` are the host names that it answers to, besides localhost and IP addresses.

    Every handler is a coroutine, so all viewers together take one thread from the rounds.
    """
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.middleware("http")
    async def guard(request: Request, serve: Callable[[Request], Awaitable[Response]]) -> Response:
        response: Response
        if not _is_ours(request.headers.get("host", ""), names):
            response = PlainTextResponse("Use localhost, an IP address or a --page-name.", 421)
        elif request.method != "GET":
            response = PlainTextResponse("This page is read-only.", 405, {"Allow": "GET"})
        else:
            try:
                response = await serve(request)
            except Exception:
                log.exception("the page failed")
                response = PlainTextResponse("The coordinator's log has the details.", 500)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def entry(run: str) -> QueuedRun:
        if run not in queue.runs:
            raise HTTPException(404, "there is no such run")
        return queue.runs[run]

    @app.get("/")
    async def index(view: Annotated[View, Query()]) -> Response:
        now = overview()
        # Runs go oldest first, so the first that has not ended is the one under way.
        last = now.runs[-1] if now.runs else None
        current = next((run for run in now.runs if not entry(run.id).ended), last)
        shown = entry(view.run).status if view.run else current
        sites = [site for site in now.sites if view.state in ("", site.state)]
        sites.sort(key=lambda site: site.name.casefold())
        page = _templates.get_template("page.html").render(
            overview=now,
            moment=datetime.now(UTC),
            view=view,
            shown=shown,
            entry=entry,
            runs=listing(now.runs[::-1], view.runs, _RUNS_A_PAGE),
            sites=listing(sites, view.sites, _SITES_A_PAGE),
            states=Counter(site.state for site in now.sites),
        )
        return HTMLResponse(page)

    @app.get("/page.css")
    async def style() -> Response:
        return Response(_templates.get_template("page.css").render(), media_type="text/css")

    @app.get("/page.js")
    async def script() -> Response:
        return Response(_templates.get_template("page.js").render(), media_type="text/javascript")

    @app.get("/favicon.ico")
    async def icon() -> Response:
        return Response(status_code=204)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(exposition(overview()), media_type=CONTENT_TYPE_LATEST)

    @app.get("/runs/{run}/report.html")
    async def report(run: str) -> Response:
        path = entry(run).result / "report.html"
        if not path.is_file():
            raise HTTPException(404, "this run has no report")
        return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})

    return app


def _is_ours(header: str, names: Collection[str]) -> bool:
    """A website can point its own name at this machine (DNS rebinding), but not an address."""
    try:
        host = split_address(header)[0].lower()
        if host not in ("localhost", *(name.lower() for name in names)):
            ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True
