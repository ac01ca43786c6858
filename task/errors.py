"""The errors that users can act on."""

from collections.abc import Mapping


class InputError(ValueError):
    """A file, study or setting cannot be used. The text names the cause and stays local."""


class Refused(RuntimeError):
    """A budget, a policy or the coordinator said no.

    Args:
        what: What was refused.
        reasons: Each refusing site's, by its name. It is also an attribute.
    """

    def __init__(self, what: str, reasons: Mapping[str, str] | None = None) -> None:
        self.reasons = dict(reasons or {})
        super().__init__("\n  ".join([what, *(f"{s}: {why}" for s, why in self.reasons.items())]))


class Blocked(InputError):
    """A run cannot go on for now, and can once its operator has mended the cause."""
