"""Simulated sites: from several sources, from a column, or by splitting one source."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.dp.mechanisms.randomness import SecureRandom
from hushfed.task.data.arrays import identity, is_arrays, is_pair, loaded
from hushfed.task.data.check import (
    check_cohort_labels,
    check_labels,
    missing_code_notes,
    unreadable_notes,
)
from hushfed.task.data.cohort import Cohort, cohort_of, narrowed
from hushfed.task.data.declare import declare_arrays, declare_tables, marked_as_read
from hushfed.task.data.inputs import separate
from hushfed.task.data.records import Records, array_records, labelled, table_records
from hushfed.task.data.sources import open_table
from hushfed.task.data.units import unit_draws
from hushfed.task.errors import InputError
from hushfed.task.given import as_utf8, check_length, check_text
from hushfed.task.jobs.table import job_class
from hushfed.task.study import Study
from hushfed.task.study.where import where_text
from hushfed.task.tables import MANY_UNITS, DateOrder, DecimalMark, Sample, Table, read_table
from hushfed.task.tables.sources import short_name

log = logging.getLogger("hushfed")

DEFAULT_SITES = 3
MAX_SITES = 10_000


@dataclass(frozen=True)
class Reading:
    """How these users' files are spelt, and which of their columns to leave out."""

    ignore: Sequence[str] = ()
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None

    def table(self, source: Any, study: Study, name: str | None = None) -> Table:
        name = None if isinstance(source, str | os.PathLike) else name
        expect = [study.label] if study.label else []
        return read_table(
            source,
            expect=expect,
            name=name,
            decimal=self.decimal,
            date_order=self.date_order,
            encoding=self.encoding,
        )


@dataclass(frozen=True)
class Split:
    """How to make sites of one source. `skew` is a Dirichlet concentration."""

    sites: int | None = None
    column: str | None = None
    skew: float | None = None

    def check(self, sources: int) -> None:
        if self.column and (self.sites is not None or self.skew is not None):
            raise InputError("give a site column, or a number of sites and their skew; not both")
        if sources > 1 and (self.column or self.skew or self.sites not in (None, sources)):
            raise InputError("several sources are several sites already, and are not split further")
        sites = self.sites
        if sites is not None and not (
            isinstance(sites, int | np.integer) and 1 <= sites <= MAX_SITES
        ):
            raise InputError(f"sites must be a whole number from 1 to {MAX_SITES:,}, not {sites}")
        if self.skew is not None and not (
            isinstance(self.skew, Real) and 1e-3 <= float(self.skew) <= 1e6
        ):
            raise InputError(f"skew must be between 0.001 and 1e6, not {self.skew}")


def gather(
    data: Any, study: Study, reading: Reading, split: Split, random: SecureRandom
) -> tuple[Study, dict[str, Records]]:
    """The completed study, and each site's name and records."""
    sources = {name: loaded(source) for name, source in _named(data).items()}
    split.check(len(sources))
    if not study.scored:  # an earlier run's study says where that run's sites came from
        study = study.replace(read_from_data=[w for w in study.read_from_data if w != "sites"])
    if all(is_pair(source) for source in sources.values()):
        study, sites = _from_arrays(sources, study, split)
    else:
        study, sites = _from_tables(sources, study, reading, split)
    labels = np.concatenate([r.labels[labelled(r, study)] for r in sites.values()])
    if study.where and not len(labels) and job_class(study).needs.label:
        raise InputError(f"the cohort is empty: there is no row where {where_text(study):.500}")
    if len(labels) and labels.min() == labels.max() and job_class(study).needs.label:
        value = study.classes[int(labels[0])] if study.classes else float(labels[0])
        rows = "cohort" if study.where else "data"
        raise InputError(f"the label has only one class in the {rows}, {value!r}")
    # An evaluation has figures by site, and those of made-up sites would differ only by noise.
    whole = study.job == "evaluate" and split.sites is None and split.skew is None
    if len(sources) == 1 and not (split.column or whole):
        (records,) = sites.values()
        if split.skew is not None:
            # Such sites differ in their classes by design, and a row with no class has no site.
            records = records.take(labelled(records, study).nonzero()[0])
            study = study.replace(screening="warn" if study.screening == "stop" else None)
        count = split.sites or DEFAULT_SITES
        names = [f"site-{number}" for number in range(1, count + 1)]
        sites = _grouped(records, _draw_sites(records, study, count, split.skew, random), names)
    elif study.unit:
        _note_shared_units(sites, study.unit)
    return study, sites


def check_distinct(data: Any, test: Any) -> None:
    def key(source: Any) -> object:
        return Path(source).resolve() if isinstance(source, str | os.PathLike) else identity(source)

    sources = [key(source) for source in _named(data).values()]
    if len(set(sources)) < len(sources):
        raise InputError("one source is given twice, which would count its people twice")
    if test is not None and key(test) in sources:
        raise InputError("the test set is also training data, and its exact metrics would leak it")


def public_rows(test: Any, study: Study, reading: Reading) -> Records:
    if is_pair(test := loaded(test)):
        _check_targets(test)
        records, name = array_records(test[0], test[1], study), "the test set"
    elif study.takes_arrays:
        raise InputError("with arrays as data, test must be a pair (inputs, targets)")
    else:
        table = open_table(reading.table(test, study, "the test set"), study)
        if not (cohort := _noted_cohort(table, study)).rows.any():
            raise InputError(
                f"no row of {table.name} is in the cohort, so there is none to test on"
            )
        records, name = table_records(table, study, units=False, cohort=cohort)[0], table.name
        _note_dropped(table, cohort, len(records))
    check_labels(records, study, name)
    return records


def _named(data: Any) -> dict[str, Any]:
    if isinstance(data, Mapping) and data and all(map(_is_source, data.values())):
        for name in data:
            check_length("a site's name", name)
            check_text("a site's name", str(name))
        return {str(name): source for name, source in data.items()}
    several = isinstance(data, list | tuple) and not is_pair(data) and all(map(_is_source, data))
    sources = list(data) if several else [data]
    if not sources:
        raise InputError("there is no data: give at least one file, data frame or pair of arrays")
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    by_stem = {as_utf8(short_name(path)): path for path in paths}
    if len(by_stem) == len(sources):
        return by_stem
    return {f"site-{number}": source for number, source in enumerate(sources, 1)}


def _is_source(item: Any) -> bool:
    """Whether this is a whole table or pair, and not one row or one column of a table."""
    if is_arrays(item):
        return True
    if isinstance(item, Mapping):
        return all(np.ndim(column) == 1 for column in item.values())
    if isinstance(item, list):
        return bool(item) and isinstance(item[0], Mapping)
    return isinstance(item, str | os.PathLike) or hasattr(item, "columns")


def _from_arrays(
    sources: dict[str, Any], study: Study, split: Split
) -> tuple[Study, dict[str, Records]]:
    if split.column:
        raise InputError("arrays have no site column; pass one (inputs, targets) pair a site")
    for source in sources.values():
        _check_targets(source)
    pairs = [(np.asarray(inputs), np.asarray(targets)) for inputs, targets in sources.values()]
    study, notes = declare_arrays(study, pairs)
    sites = {name: array_records(*pair, study) for name, pair in zip(sources, pairs, strict=True)}
    parts = [part for x, _ in pairs if len(x) for part in separate(x).values() or [x]]
    if not study.custom and any(np.nanmean(abs(part[:100])) > 10 for part in parts):
        notes.append("Arrays are used as given, and these are large. A data frame would be scaled.")
    for note in notes:
        log.warning(note)
    return study, sites


def _check_targets(pair: tuple[Any, Any]) -> None:
    if pair[1] is None:
        raise InputError("the inputs have no targets")


def _from_tables(
    sources: dict[str, Any], study: Study, reading: Reading, split: Split
) -> tuple[Study, dict[str, Records]]:
    tables = [reading.table(source, study, name) for name, source in sources.items()]
    ignore = [*reading.ignore, *([split.column] if split.column and not study.columns else [])]
    completed, notes = declare_tables(study, tables, ignore, job_class(study).needs)
    study = narrowed(completed, study)
    for note in notes.all:
        log.warning(note)
    sites = {}
    for name, table in zip(sources, tables, strict=True):
        cohort = _noted_cohort(open_table(table, study, units=True), study)
        records, rows = table_records(table, study, to_screen=True, cohort=cohort)
        check_cohort_labels(records, cohort, study, table.name)
        # A trained model gives far values an effect of their own. Other jobs take them as they are.
        for note in missing_code_notes(table, study) if study.job != "train" else ():
            log.warning(note)
        for note in unreadable_notes(cohort.to_check(table), study):
            log.warning(note)
        if not split.column:
            sites[name] = records
        else:
            site_of_row, names = _sites_in_column(Sample([table], study.unit), split.column)
            study, sites = (
                marked_as_read(study, "sites"),
                _grouped(records, site_of_row[rows], names),
            )
        kept = sites.values() if split.column else [records]
        _note_dropped(table, cohort, sum(_rows_covered(part, study) for part in kept))
    return study, sites


def _sites_in_column(sample: Sample, column: str) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's site, or -1; and the sites' names, which many units must share."""
    names, keys = sample.shared_names(column), sample.keys(column)
    if not 0 < len(names) <= MAX_SITES:
        raise InputError(
            f"{column!r} names {len(names):,} sites of {MANY_UNITS} or more units; "
            f"it must name from 1 to {MAX_SITES:,}"
        )
    log.warning(f"Treated as public: the sites' names, from {column!r}.")
    if rare := keys.where(lambda key: bool(key) and key not in names).sum():
        log.warning(
            f"Rows are dropped if fewer than {MANY_UNITS} units share their site, as its name "
            f"would be public: {rare:,} here. To keep them, give each site as its own table."
        )
    position = {key: index for index, key in enumerate(names)}
    return np.array([position.get(key, -1) for key in keys.distinct])[keys.codes], [*names.values()]


def _draw_sites(
    records: Records, study: Study, count: int, skew: float | None, random: SecureRandom
) -> NDArray[np.intp]:
    """Each unit's site, which depends on no other unit."""
    draws = unit_draws(records, random.key())
    if skew is None:
        return (draws * count).astype(np.intp)
    if not study.classes:
        raise InputError("a skewed split needs a label with classes")
    labels = records.labels.astype(np.intp)
    if records.units is not None:  # a unit's rows stay together, and go by its last class
        unit_of_row = np.unique(records.units, return_inverse=True)[1]
        last = np.zeros(len(records), np.intp)
        np.maximum.at(last, unit_of_row, labels)
        labels = last[unit_of_row]
    # Each class is shared out in its own proportions (Hsu, Qi and Brown, arXiv:1909.06335).
    shares = random.generator.dirichlet(np.full(count, skew), len(study.classes))
    sites = np.empty(len(records), np.intp)
    for label, ends in enumerate(shares.cumsum(axis=1)):
        sites[labels == label] = ends[:-1].searchsorted(draws[labels == label], "right")
    return sites


def _grouped(records: Records, site_of_row: NDArray[Any], names: list[str]) -> dict[str, Records]:
    order = site_of_row.argsort(kind="stable")
    starts = site_of_row[order].searchsorted(np.arange(len(names) + 1))
    return {name: records.take(order[starts[i] : starts[i + 1]]) for i, name in enumerate(names)}


def _noted_cohort(table: Table, study: Study) -> Cohort:
    cohort = cohort_of(table, study)
    for note in cohort.notes(table.name):
        log.warning(note)
    return cohort


def _rows_covered(records: Records, study: Study) -> int:
    """How many rows the study's figures are about."""
    return int((labelled(records, study) | job_class(study).needs.unlabelled).sum())


def _note_dropped(table: Table, cohort: Cohort, kept: int) -> None:
    if kept < (rows := int(cohort.rows.sum())):
        log.warning(f"Dropped {rows - kept:,} of {rows:,} rows of {table.name}: "
                    "their label, unit or site is missing or unknown.")  # fmt: skip


def _note_shared_units(sites: dict[str, Records], unit: str) -> None:
    units = np.concatenate([np.unique(r.units) for r in sites.values() if r.units is not None])
    if len(np.unique(units)) < len(units):
        log.warning(f"Some values of {unit!r} are at several sites. Each counts as a unit at each.")
