"""The report of a run folder in format 1, which did not seal it.

The only check on such a report is to make it again, so this and its templates never change.
"""

import json
from collections.abc import Mapping

from hushfed.task.figures import ceiling
from hushfed.task.results.record import RunRecord
from hushfed.task.results.report import accounting, rendered
from hushfed.task.results.turnout import attendance


def report_files_1(
    record: RunRecord, hashes: Mapping[str, str], stored_record: bytes
) -> dict[str, bytes]:
    found = json.loads(stored_record)
    receipts = {
        site: receipt.model_dump(include={"fingerprint"})
        | {"answered": receipt.answered, "lifetime_epsilon": ceiling(receipt.lifetime_epsilon)}
        | receipt.model_dump(include={"max_epsilon", "max_delta"})
        for site, receipt in sorted(record.receipts.items())
    }
    figures, charts = accounting(record)
    facts = {
        "format": 1,
        "run": record.run,
        "guarantee": not record.seeded,
        "declared": {"study": found["study"], "receipts": receipts},
        "measured": {
            **{key: getattr(record, key) for key in ("simulated", "seeded", "finished", "stopped")},
            **figures,
            **{key: found[key] or {} for key in ("private_metrics", "test_metrics")},
            **{key: found[key] for key in ("unlearned", "faint")},
            "rounds": len(record.history),
            "attendance": attendance(record.sites, record.history),
            "coordinator": record.coordinator,
            "versions": record.versions,
            "hashes": dict(sorted(hashes.items())),
        },
    }
    return rendered(facts, "format-1/", charts=charts)
