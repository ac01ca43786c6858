"""Driving a deployment: what `hushfed train`, `sites` and `status` do, for Python and for them."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hushfed import administer
from hushfed.progress import notebook_progress
from hushfed.protos.admin_pb2 import RunStatus
from hushfed.server.service.registry import MAX_SITES
from hushfed.task.data.memory import check_memory
from hushfed.task.errors import InputError, Refused
from hushfed.task.jobs.table import job_for, overridden
from hushfed.task.protocol.plan import make_plan
from hushfed.task.results.folder import looks_like_id
from hushfed.task.results.run import Run, run_in
from hushfed.task.results.scoring import run_to_score, scoring
from hushfed.task.state import state_folder
from hushfed.task.study import Study
from hushfed.task.study.file import StudyLike, as_study

log = logging.getLogger("hushfed")

SavedRun = Run | str | os.PathLike[str] | None


def connect(state: str | os.PathLike[str] | None = None) -> "Hub":
    """Reach the coordinator that runs on this machine.

    Args:
        state: Its state folder. By default `HUSHFED_STATE`, or else that of `hushfed coordinator`.

    Returns:
        The hub. It holds no connection, so it outlasts a restart of the coordinator.

    Raises:
        InputError: If no coordinator answers there.
    """
    hub = Hub(state_folder(state or os.environ.get("HUSHFED_STATE")).absolute())
    with administer.administration(hub.state):
        return hub


@dataclass(frozen=True)
class Hub:
    """A coordinator, as its operator sees it. `connect` returns one.

    Attributes:
        state: Its state folder.
    """

    state: Path

    def sites(self, study: StudyLike = None) -> list[dict[str, Any]]:
        """List the sites, as `hushfed sites --json` does.

        Args:
            study: If given, each site also has whether this study `fits` its budget.
        """
        return administer.sites(self.state, study)

    def runs(self) -> list[dict[str, Any]]:
        """List the runs, as `hushfed status --json` does."""
        return list(administer.overview(self.state)["runs"])

    def train(self, study: StudyLike = None, **overrides: Any) -> Run:
        """Carry out a study across the enrolled sites, and wait for it.

        The run goes on if this call is interrupted: `attach` comes back to it.

        Args:
            study, **overrides: As for `submit`.

        Returns:
            The run. The coordinator keeps it too.

        Raises:
            InputError: If the study cannot be used, or the run fails.
            Refused: If too few sites accept it. Its text and its `reasons` give each site's reason.
        """
        return self.attach(self.submit(study, **overrides))

    def submit(
        self,
        study: StudyLike = None,
        *,
        run: SavedRun = None,
        ignore: str | Sequence[str] = (),
        **overrides: Any,
    ) -> str:
        """Queue a study, and return its run's id without waiting.

        Args:
            study: A TOML file's path, a dict or a `Study`. The coordinator has no data, so it must
                list its columns and classes.
            run: For the job evaluate, the saved run to score, its folder, or its id here.
            ignore: Columns to leave out.
            **overrides: Any of the study's keys.

        Raises:
            InputError: If the study cannot be used.
        """
        ignored = [ignore] if isinstance(ignore, str) else ignore
        declared = as_study(study)
        declared = overridden(declared.without(ignored) if study else declared, **overrides)
        if saved := run_to_score(declared, self._known(run, declared), ignored):
            declared = scoring(declared, saved)
        if (least := declared.min_sites or len(declared.only_sites)) > MAX_SITES:
            raise InputError(
                f"min_sites is {least:,}, and a coordinator takes at most {MAX_SITES:,} sites"
            )
        check_memory(job_for(declared))  # the coordinator runs on this machine
        plan = make_plan(declared.replace(min_sites=least or administer.sites_to_await(self.state)))
        for advice in administer.submit(self.state, plan.text, saved.parameters if saved else None):
            log.warning("%s", advice)
        return plan.run

    def attach(self, run: str, on_progress: Callable[[RunStatus], None] | None = None) -> Run:
        """Wait for a run to end, and return it.

        Args:
            run: Its id, from `submit` or `runs`.
            on_progress: Gets its status at each step. By default a notebook shows a bar.

        Raises:
            InputError, Refused: As for `train`, and if it was cancelled before it had a result.
        """
        _check_id(run)
        with administer.administration(self.state):  # from here on, a restart is waited out
            pass
        with notebook_progress() as bar:
            last = administer.follow(self.state, run, _reporting(on_progress or bar))
        if not last.has_result:
            if last.state == "cancelled":
                raise Refused(f"run {run} has no result: {last.detail or 'it was cancelled'}")
            if last.reasons:  # `Refused` lists them again, after the first line
                raise Refused(last.detail.partition("\n")[0], dict(sorted(last.reasons.items())))
            raise (InputError if last.state == "failed" else Refused)(last.detail)
        return run_in(administer.fetch(self.state, run), self.state / "runs" / run / "result")

    def cancel(self, run: str) -> None:
        """Stop a run. Sites are charged only for what they answered, and `attach` has its result.

        Args:
            run: Its id.
        """
        _check_id(run)
        administer.cancel(self.state, run)

    def _known(self, run: SavedRun, study: Study) -> SavedRun:
        """The run itself, once it has ended, if `run` is an id here and no folder's name."""
        if study.job != "evaluate" or isinstance(run, Run | None) or not looks_like_id(run):
            return run
        return self.attach(str(run))


def _check_id(run: object) -> None:
    if not isinstance(run, str):
        raise InputError(
            f"give the run's id, not a {type(run).__name__}: `submit` returns it, and each of "
            '`runs()` has it as "id"'
        )


def _reporting(on_progress: Callable[[RunStatus], None]) -> Callable[[RunStatus], None]:
    said = {""}

    def report(status: RunStatus) -> None:
        if status.state == "blocked":
            raise Refused(f"{status.detail}. Run {status.id} resumes by itself once that is mended")
        wait = status.detail if status.state in ("queued", "waiting", "damaged") else ""
        for line in {*status.notes, wait} - said:
            log.warning("%s", line)
            said.add(line)
        if status.state == "running" and status.purpose:
            on_progress(status)

    return report
