"""Commands that start, follow and cancel a deployed run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.output import note, say, say_json
from hushfed.cli.results import progress_display, say_saved

if TYPE_CHECKING:
    from hushfed.hub import Hub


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
    from hushfed.hub import Hub
    from hushfed.task.errors import InputError
    from hushfed.task.files import check_free

    hub = Hub(options.state_folder(state))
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
        _see_through(hub, attach, out or Path("runs", attach), as_json)
        return
    if attach or not (study or run or job == "evaluate"):
        raise InputError("give a study, or --attach with a run's id")
    if detach and out:
        raise InputError("--detach writes no folder; give --out later, to `hushfed train --attach`")
    if not detach:
        check_free(out or Path("runs", "new run"))
    run_id = hub.submit(study, run=run, ignore=ignore or (), only_sites=site or None, **settings)
    note(f"Run {run_id} is submitted. To come back to it: hushfed train --attach {run_id}")
    if not detach:
        _see_through(hub, run_id, out or Path("runs", run_id), as_json)
    elif as_json:
        say_json({"run": run_id})
    else:
        say(run_id)


def cancel(
    run: Annotated[str, Argument(help="A run's id, from `hushfed status`.")],
    state: options.State = None,
    as_json: options.Json = False,
) -> None:
    """Stop a run. Its model so far is kept, and sites are charged only for what they answered."""
    from hushfed import administer

    administer.cancel(options.state_folder(state), run)
    if as_json:
        say_json({"cancelled": run})
    else:
        say(f"Cancelled {run}. `hushfed train --attach {run}` fetches its model, if it has one.")


def _see_through(hub: "Hub", run_id: str, folder: Path, as_json: bool) -> None:
    from hushfed.task.errors import InputError

    with progress_display() as progress:
        run = hub.attach(run_id, progress)
    try:
        run.save(folder)
    except (InputError, OSError) as error:
        raise InputError(
            f"{error}. The coordinator keeps the run: hushfed train --attach {run_id} --out DIR"
        ) from None
    say_saved(run, folder, as_json)
