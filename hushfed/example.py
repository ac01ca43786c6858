"""Three made-up hospitals, for trying Hushfed without any data. No real person is in them."""

import io
from typing import Any

import numpy as np

from hushfed.task.data.declare import declare_tables
from hushfed.task.results.spreadsheet import write_csv
from hushfed.task.study import Study
from hushfed.task.study.file import commented_study
from hushfed.task.tables import read_table

LABEL = "readmitted"
_HOSPITALS = {"north": (6000, 66), "central": (4000, 58), "coast": (2000, 71)}  # rows, mean age
_WARDS = {"cardiology": 0.6, "general": 0.0, "oncology": 0.9, "surgery": -0.5}  # effect on the odds


def example_sites() -> dict[str, dict[str, Any]]:
    """Make up three hospitals' patients, the same ones every time.

    Returns:
        Each hospital's name and its table, as a dict of columns. The label is `readmitted`.
    """
    generator = np.random.default_rng(0)
    sites = {}
    for name, (rows, mean_age) in _HOSPITALS.items():
        age = generator.normal(mean_age, 14, rows).clip(18, 99).round()
        ward = generator.integers(len(_WARDS), size=rows)
        days = 1 + generator.poisson(generator.gamma(2, 2, rows))
        earlier = generator.poisson(0.8, rows)
        glucose = generator.lognormal(1.8, 0.25, rows).round(1)
        smoker = generator.random(rows) < 0.2
        logit = 0.05 * (age - 65) + 0.18 * days + 0.8 * earlier + 0.35 * (glucose - 6) - 3.2
        logit += 0.7 * smoker + np.array(list(_WARDS.values()))[ward]
        sites[name] = {
            "age": age.astype(int),
            "ward": np.array(list(_WARDS))[ward],
            "days_in_hospital": days,
            "earlier_admissions": earlier,
            "glucose": glucose,
            "smoker": np.where(smoker, "yes", "no"),
            LABEL: np.where(generator.logistic(size=rows) < logit, "yes", "no"),
        }
    return sites


def example_files() -> dict[str, bytes]:
    files, sites = {}, example_sites()
    for name, columns in sites.items():
        text = io.StringIO()
        write_csv(text, list(columns), zip(*(c.tolist() for c in columns.values()), strict=True))
        files[f"{name}.csv"] = text.getvalue().encode()
    study, _ = declare_tables(Study(label=LABEL), [read_table(sites["north"])])
    return files | {"study.toml": commented_study(study, ["For made-up patients."]).encode()}
