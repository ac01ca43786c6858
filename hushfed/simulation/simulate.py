"""A whole simulated federation, on the same strategy and client that a deployment uses."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from numbers import Integral
from typing import Any, Literal, TypeVar

from flwr.serverapp import Grid

from hushfed.client import Site
from hushfed.dp.ledger import Ledger
from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.example import LABEL, example_sites
from hushfed.progress import notebook_progress
from hushfed.protos.vectors import pack
from hushfed.server import PrivateStrategy
from hushfed.server.strategy import Progress
from hushfed.simulation.local_engine import in_process
from hushfed.simulation.sites import Reading, Split, check_distinct, gather, public_rows
from hushfed.task.data.arrays import is_pair
from hushfed.task.data.memory import check_memory
from hushfed.task.data.records import Records
from hushfed.task.errors import InputError
from hushfed.task.given import check_length
from hushfed.task.jobs.evaluate.groups import hashes_groups
from hushfed.task.jobs.table import job_for, overridden
from hushfed.task.model import Model, Vector
from hushfed.task.plugins import allowed_model
from hushfed.task.protocol.plan import Plan, make_plan
from hushfed.task.results.run import Run
from hushfed.task.results.scoring import run_to_score, scoring, with_groups
from hushfed.task.study import Study
from hushfed.task.study.file import StudyLike, as_study
from hushfed.task.tables import DateOrder, DecimalMark, Table

log = logging.getLogger("hushfed")

Setting = TypeVar("Setting")
Engine = Callable[[Sequence[Site]], AbstractContextManager[Grid]]


def simulate(data: Any = None, study: StudyLike = None, **overrides: Any) -> Run:
    """Carry out a study across simulated sites.

    Args:
        data: A path, a data frame, a dict of columns, an `(inputs, targets)` pair or a PyTorch
            `Dataset`; or a list or dict of them, one for each site. By default, a made-up example.
        study: A TOML file's path, a dict or a `Study`. Columns and classes that it leaves out are
            read from the data, if many units share them.
        **overrides: Any of the study's keys; a `Model` as `model`; and `sites`, `skew`,
            `site_column`, `test`, `ignore`, `decimal`, `date_order`, `encoding`, `engine`, `seed`
            and `run`, which are as the options of `hushfed simulate`. `run` may also be a `Run`.

    Returns:
        The run: its result, and the ε that it cost.

    Raises:
        InputError: If the data, the study or a setting cannot be used. The text names the cause.

    Example:
        >>> import hushfed
        >>> run = hushfed.simulate(epsilon=2, rounds=20)
        >>> run.study.label, round(run.epsilon, 2)
        ('readmitted', 2.0)
    """
    simulation = prepare(data, study, **overrides)
    with notebook_progress() as show:
        return simulation.run(show)


@dataclass(frozen=True)
class Simulation:
    plan: Plan
    sites: dict[str, Site]
    model: Model | None
    test: Records | None
    random: SecureRandom
    engine: Engine
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    start: Vector | None = None

    def run(self, on_progress: Callable[[Progress], None] = lambda _: None) -> Run:
        with self.engine(list(self.sites.values())) as grid, Ledger(None) as ledger:
            names = dict(zip(grid.get_node_ids(), self.sites, strict=True))
            strategy = PrivateStrategy(
                self.plan,
                ledger,
                model=self.model,
                enrolled=lambda: names,
                pause=_give_up,
                random=self.random,
                on_progress=on_progress,
            )
            strategy.start(grid, None if self.start is None else pack(self.start))
            run = strategy.run()
        result = run.result if self.test is None else run.result.tested_on(self.test)
        facts = {"simulated": True, "decimal": self.decimal, "date_order": self.date_order}
        return replace(run, record=run.record.model_copy(update=facts), result=result)


def prepare(
    data: Any = None,
    study: StudyLike = None,
    *,
    sites: int | None = None,
    site_column: str | None = None,
    skew: float | None = None,
    test: Any = None,
    ignore: str | Sequence[str] = (),
    decimal: DecimalMark | None = None,
    date_order: DateOrder | None = None,
    encoding: str | None = None,
    seed: int | None = None,
    model: Model | str | None = None,
    engine: Literal["local", "ray"] = "local",
    hold_some_out: bool = False,
    run: Run | str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Simulation:
    """Read the data, complete the study and plan the run. Nothing is released yet."""
    own = {"sites": sites, "skew": skew, "seed": seed, "engine": engine, "site_column": site_column}
    for name, value in (
        own | {"decimal": decimal, "date_order": date_order, "ignore": ignore}
    ).items():
        check_length(name, value)
    other_engine = _other_engine(engine)
    custom = model if isinstance(model, Model) else None
    if not (custom or model is None or isinstance(model, str)):
        raise InputError(
            "model must be a name, or have initial_parameters, clipped_sum and predict"
        )
    declared = overridden(as_study(study), **settings, model="custom" if custom else model)
    declared = declared.replace(trust=declared.trust or "central")  # it holds all the data anyway
    reading = Reading(
        [ignore] if isinstance(ignore, str) else ignore, decimal, date_order, encoding
    )
    if declared.job != "train" and (hold_some_out or test is not None):
        raise InputError(f"--test and --compare are for the job train, not {declared.job}")
    if saved := run_to_score(declared, run, reading.ignore):
        custom = custom or _saved_model(saved, declared)
        declared = scoring(declared, saved)
    if hold_some_out and declared.holdout == "auto":  # to compare models on
        declared = declared.replace(holdout=0.1)
    elif hold_some_out and not declared.holdout:
        raise InputError("with holdout = 0 there are no rows to compare models on; give --test")
    if data is None:
        data, declared = _example(declared)
    if seed is not None:
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}")
        log.warning("This run is seeded, so its noise can be recomputed: it carries no guarantee.")
    sources = _sources(data)
    check_distinct(data, test)

    random = SecureRandom(None if seed is None else int(seed))
    read = partial(
        gather, data, reading=reading, split=Split(sites, site_column, skew), random=random
    )
    if hashes_groups(declared):  # which `gather` would list, and so change what the model reads
        if not (declared.scored and declared.scored.groups):
            declared = with_groups(declared, read(declared)[0])
        complete, records = read(declared.model_copy(update={"by": None}))
        complete = complete.replace(by=declared.by)
    else:
        complete, records = read(declared)
    complete.check_sites(records)
    records = {name: held for name, held in records.items() if complete.includes(name)}
    if len(records) < (complete.min_sites or 0):
        raise InputError(f"min_sites is {complete.min_sites}, and there are only {len(records)}")
    if complete.custom:
        custom = custom or allowed_model(complete.model, [complete.model])
    check_memory(job_for(complete, custom), roles=2)
    public = None if test is None else public_rows(test, complete, reading)
    members = {name: _site(held, custom, random.spawn()) for name, held in records.items()}
    tables = [source for source in sources if isinstance(source, Table)]
    return Simulation(
        make_plan(complete),
        members,
        custom,
        public,
        random,
        other_engine or partial(in_process, pooled=not complete.takes_arrays),  # they may be huge
        decimal or _agreed({table.decimal for table in tables}),
        date_order or _agreed({table.date_order for table in tables}),
        saved.parameters if saved else None,
    )


def _saved_model(saved: Run, declared: Study) -> Model | None:
    """A saved run's custom model, if it is loaded. A folder alone never causes an import."""
    if not saved.study.custom or declared.custom:
        return None
    try:
        return saved.result.fitted()[0].model
    except InputError:
        name = saved.study.model
        how = "it in Python as model=" if name == "custom" else f"--model {name}"
        raise InputError(f"the saved run's model is code; if you trust it, pass {how}") from None


def _sources(data: Any) -> list[Any]:
    """Whatever in `data` could be one site's."""
    if isinstance(data, Mapping):
        return list(data.values())
    return list(data) if isinstance(data, list | tuple) and not is_pair(data) else [data]


def _agreed(settings: set[Setting | None]) -> Setting | None:
    """The setting that tables were opened with, if it is the same for all."""
    return next(iter(settings)) if len(settings) == 1 else None


def _other_engine(name: str) -> Engine | None:
    if name == "local":
        return None
    if name != "ray":
        raise InputError(f"engine must be local or ray, not {name!r}")
    if not find_spec("ray"):
        raise InputError("the ray engine needs Ray: pip install 'hushfed[ray]'")
    from hushfed.simulation.ray_engine import ray_grid

    return ray_grid


def _give_up(reason: str) -> None:
    """A simulated site that fails will not get better."""
    raise InputError(f"the run cannot go on: it is {reason}")


def _site(records: Records, model: Model | None, random: SecureRandom) -> Site:
    return Site(lambda _: records, None, model=model, random=random)


def _example(study: Study) -> tuple[Any, Study]:
    if study.label not in (None, LABEL):
        raise InputError(
            f"there is no data to learn {study.label!r} from; name a file with --data "
            "(in Python, `data`)"
        )
    log.warning("No data was given, so this is an example: three hospitals of made-up patients.")
    return example_sites(), study.replace(label=LABEL)
