"""What screening found, as a run keeps it and as people read it."""

from collections.abc import Sequence

from hushfed.task.jobs.screening.comparison import Fault
from hushfed.task.validation import Document

_MOST_SHOWN = 5
_PROBLEMS: dict[Fault, str] = {
    "unrecognised": "has many values that the study does not recognise at {sites}, unlike at "
    "{others}. Code it as the study declares, or list its codes for missing under `missing`",
    "out_of_range": "is mostly outside its declared range at {sites}, unlike at {others}. Convert "
    "it to the study's units, or widen the range",
    "missing": "is mostly missing at {sites}, unlike at {others}. Fill it in, as rows without it "
    "are dropped",
    "units": "is on another scale at {sites} than at {others}, by a factor of 16 or more. Convert "
    "it to the same units, or list its codes for missing under `missing`",
    "codes": "has other values at {sites} than at {others}. Use the same codes at every site",
}


class Finding(Document):
    """A column in which `sites` are far from `others`."""

    column: str
    fault: Fault
    sites: tuple[str, ...]
    others: tuple[str, ...]

    def text(self) -> str:
        problem = _PROBLEMS[self.fault].format(sites=_some(self.sites), others=_some(self.others))
        return f"{self.column!r} {problem}."


class Share(Document):
    """A site's share of cells with a fault, and its 95% interval."""

    site: str
    column: str
    fault: Fault
    value: float
    low: float
    high: float


class Screened(Document):
    """`shares` are those that stand out from the noise. `unscreened` sites never answered."""

    findings: tuple[Finding, ...] = ()
    shares: tuple[Share, ...] = ()
    unscreened: tuple[str, ...] = ()

    def text(self) -> str:
        more = len(self.findings) - _MOST_SHOWN
        texts = [finding.text() for finding in self.findings[:_MOST_SHOWN]]
        return " ".join(texts + [f"There are {more:,} more such columns."] * (more > 0))

    def warnings(self) -> dict[str, str]:
        """As `JobResult.warnings`."""
        found = {}
        if self.findings:
            found["sites_differ"] = (
                f"The sites' tables seem to be coded differently, so the result may be wrong. "
                f"{self.text()}"
            )
        if self.unscreened:
            found["unscreened"] = (
                f"Screening got no answer from {_some(self.unscreened)}, so another coding there "
                "would go unnoticed. Run `hushfed check` at the sites."
            )
        return found


def _some(sites: Sequence[str]) -> str:
    more = len(sites) - _MOST_SHOWN
    return ", ".join(sites[:_MOST_SHOWN]) + f" and {more:,} more" * (more > 0)
