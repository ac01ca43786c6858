"""What `verify` found."""

from dataclasses import dataclass, field


@dataclass
class Findings:
    """A problem fails the check. A note says what could not be checked."""

    epsilon: float | None = None  # as recomputed
    coordinator: str | None = None  # the fingerprints of those whose signatures hold
    sites: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    findings: list[dict[str, str]] = field(default_factory=list)  # both, each with its code

    def problem(self, code: str, message: str) -> None:
        self.problems.append(message)
        self.findings.append({"code": code, "message": message})

    def note(self, code: str, message: str) -> None:
        self.notes.append(message)
        self.findings.append({"code": code, "message": message})
