"""The live page. It shows the overview and the reports, which hold nothing un-noised."""

import ipaddress
import logging
from collections.abc import Awaitable, Callable, Collection
from functools import lru_cache

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from prometheus_client import CONTENT_TYPE_LATEST

from hushfed.protos.admin_pb2 import Overview
from hushfed.protos.channel import split_address
from hushfed.server.page.metrics import exposition
from hushfed.server.service.queue import RunQueue
from hushfed.server.service.queued_run import QueuedRun
from hushfed.task.figures import rounded_up
from hushfed.task.results.epsilon_chart import epsilon_chart

log = logging.getLogger("hushfed.coordinator")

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
    loader=ChoiceLoader(
        [PackageLoader("hushfed.server.page"), PackageLoader("hushfed.task.results")]
    ),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["rounded_up"] = rounded_up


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

    @lru_cache(maxsize=64)
    def chart_of(run: str) -> str:
        return epsilon_chart(entry(run).plan)

    @app.get("/")
    async def index() -> Response:
        now = overview()
        # Runs go oldest first, so the first that has not ended is the one under way.
        last = now.runs[-1] if now.runs else None
        current = next((run for run in now.runs if not entry(run.id).ended), last)
        page = _templates.get_template("page.html")
        return HTMLResponse(page.render(overview=now, current=current, entry=entry))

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

    @app.get("/runs/{run}/epsilon.svg")
    async def chart(run: str) -> Response:
        return Response(chart_of(run), media_type="image/svg+xml")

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
