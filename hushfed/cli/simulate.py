"""`hushfed simulate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from hushfed.cli import options
from hushfed.cli.results import progress_display, say_comparison, say_saved


def simulate(
    study: Annotated[Path | None, Argument(help="A study; without one, the data is read.")] = None,
    data: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A table's file. Several are sites.")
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
    rows_are_people: options.RowsArePeople = False,
    task: options.Task = None,
    sites: Annotated[
        int | None, Option(help="Split one file this many ways. [default: 3, or 1 to evaluate]")
    ] = None,
    site: options.Sites = None,
    skew: Annotated[
        float | None, Option(help="Split unevenly by class: 0.1 is very uneven, 100 nearly even.")
    ] = None,
    site_column: Annotated[
        str | None, Option(metavar="COL", help="Split one file by this column.")
    ] = None,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Public rows, for exact metrics.")
    ] = None,
    model: options.Model = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    rounds: options.Rounds = None,
    sampling_rate: options.SamplingRate = None,
    accounting: options.Accounting = None,
    trust: options.TrustMode = None,
    screening: options.Screening = None,
    compare: Annotated[
        bool, Option("--compare", help="Also train with no privacy, and at each site alone.")
    ] = False,
    seed: Annotated[int | None, Option(help="Repeatable, and so with no guarantee.")] = None,
    engine: Annotated[
        Literal["local", "ray"], Option(help="Where sites run. Ray uses $RAY_ADDRESS, if set.")
    ] = "local",
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Carry out a study across simulated sites. With no data, on a made-up example."""
    from hushfed.simulation.compare import compare as baselines
    from hushfed.simulation.simulate import prepare
    from hushfed.task.files import check_free

    check_free(out or Path("runs", "new run"))
    simulation = prepare(
        data or None,
        study,
        label=label,
        job=job,
        run=run,
        only_sites=site or None,
        by=by,
        time=time,
        exposure=exposure,
        family=family,
        ignore=ignore or (),
        unit=unit,
        rows_are_people=rows_are_people or None,
        task=task,
        sites=sites,
        skew=skew,
        site_column=site_column,
        test=test,
        model=model,
        epsilon=epsilon,
        delta=delta,
        rounds=rounds,
        sampling_rate=sampling_rate,
        accounting=accounting,
        trust=trust,
        screening=screening,
        seed=seed,
        hold_some_out=compare and not test,
        engine=engine,
        decimal=decimal,
        date_order=date_order,
        encoding=encoding,
    )
    folder = out or Path("runs", simulation.plan.run)
    with progress_display() as show:
        done = simulation.run(show)
    done.save(folder)
    comparison = {"comparison": baselines(simulation, done)} if compare else {}
    say_saved(done, folder, as_json, **comparison)
    if compare and not as_json:
        say_comparison(comparison["comparison"])
