"""How often `describe`'s intervals cover the truth, and its errors: `[PEOPLE [RUNS]]`.

It needs `tests` on `PYTHONPATH`.
"""

import sys
from importlib import import_module


def main(people: int = 5000, runs: int = 200) -> None:
    cohorts = import_module("harness.descriptions")
    summary = {"covers": "mean", "error": "median"}
    for kind in cohorts.KINDS:
        rows = cohorts.trials(kind, people, runs)
        rows.loc[rows["statistic"] == "survival", "level"] = ""  # its times vary from run to run
        each = rows.groupby(["statistic", "column", "level", "group"]).agg(summary)
        worst = each.groupby("statistic").agg({"covers": "min", "error": "max"})
        table = rows.groupby("statistic").agg(summary).join(worst.add_suffix(", worst figure"))
        table["withheld"] = rows["value"].isna().groupby(rows["statistic"]).mean()
        print(
            kind,
            table.round(3).T.to_string(),
            *each[each["covers"] < 0.9].itertuples(),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
