"""Commands that start, follow and cancel a deployed run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.output import note, say, say_json
from hushfed.cli.results import progress_display, say_run

if TYPE_CHECKING:
    from hushfed.protos.admin_pb2 import RunStatus


def train(
    study: Annotated[Path | None, Argument(help="A study, as `hushfed init` writes.")] = None,
    state: options.State = None,
    attach: Annotated[
        str | None, Option(metavar="RUN", help="Follow or fetch an earlier run.")
    ] = None,
    detach: Annotated[bool, Option("--detach", help="Submit the run, and do not wait.")] = False,
    site: options.Sites = None,
    min_sites: Annotated[
        int | None, Option(help="Wait while fewer are there. [default: all named, or enrolled]")
    ] = None,
    label: options.Label = None,
    job: options.Job = None,
    run: options.SavedRun = None,
    by: options.By = None,
    time: options.Time = None,
    exposure: options.Exposure = None,
    family: options.Family = None,
    ignore: options.Ignore = None,
    unit: options.Unit = None,
    model: options.Model = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    rounds: options.Rounds = None,
    sampling_rate: options.SamplingRate = None,
    accounting: options.Accounting = None,
    trust: options.TrustMode = None,
    screening: options.Screening = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Carry out a study across the enrolled sites. The run goes on if this command is closed."""
    from hushfed.administer import administration, sites_to_await, submit
    from hushfed.server.service.registry import MAX_SITES
    from hushfed.task.data.memory import check_memory
    from hushfed.task.errors import InputError
    from hushfed.task.files import check_free
    from hushfed.task.jobs.table import job_for, overridden
    from hushfed.task.protocol.plan import make_plan
    from hushfed.task.results.scoring import run_to_score, scoring
    from hushfed.task.study import Study
    from hushfed.task.study.file import read_study

    hub = options.state_folder(state)
    settings = {
        "min_sites": min_sites,
        "label": label,
        "job": job,
        "by": by,
        "time": time,
        "exposure": exposure,
        "family": family,
        "unit": unit,
        "model": model,
        "epsilon": epsilon,
        "delta": delta,
        "rounds": rounds,
        "sampling_rate": sampling_rate,
        "accounting": accounting,
        "trust": trust,
        "screening": screening,
    }
    if attach and not study:
        others = settings | {
            "ignore": ignore or None,
            "detach": detach or None,
            "site": site or None,
            "run": run,
        }
        if given := [name.replace("_", "-") for name, value in others.items() if value is not None]:
            raise InputError(f"--attach follows a run as it was submitted; leave out --{given[0]}")
        check_free(out or Path("runs", attach))
        with administration(hub):
            pass
        _see_through(hub, attach, out or Path("runs", attach), as_json)
        return
    if attach or not (study or run or job == "evaluate"):
        raise InputError("give a study, or --attach with a run's id")
    if detach and out:
        raise InputError("--detach writes no folder; give --out later, to `hushfed train --attach`")
    if not detach:
        check_free(out or Path("runs", "new run"))
    declared = read_study(study).without(ignore or ()) if study else Study()
    declared = overridden(declared, **settings, only_sites=site or None)
    if saved := run_to_score(declared, run, ignore or ()):
        declared = scoring(declared, saved)
    if (least := declared.min_sites or len(declared.only_sites)) > MAX_SITES:
        raise InputError(
            f"min_sites is {least:,}, and a coordinator takes at most {MAX_SITES:,} sites"
        )
    check_memory(job_for(declared))  # the coordinator runs on this machine
    plan = make_plan(declared.replace(min_sites=least or sites_to_await(hub)))
    for advice in submit(hub, plan.text, saved.parameters if saved else None):
        note(advice)
    note(f"Run {plan.run} is submitted. To come back to it: hushfed train --attach {plan.run}")
    if not detach:
        _see_through(hub, plan.run, out or Path("runs", plan.run), as_json)
    elif as_json:
        say_json({"run": plan.run})
    else:
        say(plan.run)


def cancel(
    run: Annotated[str, Argument(help="A run's id, from `hushfed status`.")],
    state: options.State = None,
    as_json: options.Json = False,
) -> None:
    """Stop a run. Its model so far is kept, and sites are charged only for what they answered."""
    from hushfed.administer import administration
    from hushfed.protos.admin_pb2 import RunId

    with administration(options.state_folder(state)) as hub:
        hub.Cancel(RunId(id=run))
    if as_json:
        say_json({"cancelled": run})
    else:
        say(f"Cancelled {run}. `hushfed train --attach {run}` fetches its model, if it has one.")


def _see_through(hub: Path, run_id: str, folder: Path, as_json: bool) -> None:
    from hushfed.administer import fetch, follow
    from hushfed.task.errors import InputError, Refused
    from hushfed.task.files import write_folder
    from hushfed.task.results.run import load

    said = {""}
    with progress_display() as progress:

        def show(status: "RunStatus") -> None:
            if status.state == "blocked":
                raise Refused(
                    f"{status.detail}. Run {run_id} resumes by itself once that is mended"
                )
            wait = status.detail if status.state in ("queued", "waiting", "damaged") else ""
            for line in {*status.notes, wait} - said:
                note(line)
                said.add(line)
            if status.state == "running" and status.purpose:
                progress(status)

        last = follow(hub, run_id, show)
    if not last.has_result:
        if last.state == "cancelled":
            raise Refused(f"run {run_id} has no result: {last.detail or 'it was cancelled'}")
        raise (InputError if last.state == "failed" else Refused)(last.detail)
    files, whole = fetch(hub, run_id), folder.absolute()  # it may replace the current folder
    try:
        write_folder(folder, files)
    except (InputError, OSError) as error:
        raise InputError(
            f"{error}. The coordinator keeps the run: hushfed train --attach {run_id} --out DIR"
        ) from None
    run = load(whole)
    if as_json:
        say_json(run.summary() | {"folder": str(folder)})
    else:
        say_run(run, folder)
