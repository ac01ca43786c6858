"""The errors that `hushfed.dp` raises beside a plain `ValueError`."""


class UnsupportedEventError(ValueError):
    """An accountant was given an event that it has no bound for. Nothing was charged."""


class NoBracketIntervalFoundError(ValueError):
    """Calibration found no pair of values with one inside the budget and one outside."""


class NonEmptyAccountantError(ValueError):
    """Calibration was handed an accountant that had already been charged."""


class PrivacyBudgetExhausted(RuntimeError):
    """A release would pass the budget, so it was not made."""
