"""How a label is coded: which class is the event, and whether two classes are really one.

The answer depends on the records, so it is only for their holder, before any study runs.
"""

from collections.abc import Mapping, Set
from itertools import combinations

from hushfed.task.errors import InputError
from hushfed.task.tables import Sample

# The two answers to one question, each with the keys that may spell it.
ANSWERS = (
    (
        {"1", "yes", "y", "true", "t", "positive", "pos", "+", "ja", "oui", "si", "sí"},
        {"0", "no", "n", "false", "f", "negative", "neg", "-", "nein", "non"},
    ),
    ({"m", "male", "man"}, {"f", "female", "woman"}),
)
_EVENTS = ANSWERS[0][0] | {
    *("dead", "death", "died", "deceased", "event", "case", "relapse", "relapsed", "recurrence"),
    *("progression", "progressed", "disease", "diseased", "sick", "ill", "failed", "failure"),
}
_NON_EVENTS = ANSWERS[0][1] | {
    *("alive", "living", "survived", "survivor", "censored", "control", "healthy", "remission"),
}
_SHOWN = 6
_FIX = "Code it one way throughout. If these really are different classes, list them as `classes`."


def event_last(keys: list[str], label: str, *, must_know: bool) -> list[str]:
    """Two classes, with the one that reads as the event last. Numbers stay in their order."""

    def eventful(key: str) -> int:
        return (key in _EVENTS) - (key in _NON_EVENTS or key.startswith(("no ", "not ", "non-")))

    if all(key.isdecimal() for key in keys):
        return keys
    if must_know and eventful(keys[0]) == eventful(keys[1]):
        raise InputError(
            f"which of {keys[0]!r} and {keys[1]!r} in {label!r} is the event? List `classes` in a "
            "study, with the event last. `hushfed init` without --time writes one to edit"
        )
    return sorted(keys, key=eventful)


def check_one_coding(sample: Sample, label: str, classes: Mapping[str, str]) -> None:
    """Raise if the `classes` that were read, by key, seem to spell the same ones in two ways."""
    if len(classes) <= 2:
        return
    if len(sample.tables) > 1:
        _check_tables_agree(sample, label, classes)
    for answers in ANSWERS:
        spelt = [sorted(answer & classes.keys()) for answer in answers]
        # Beside other classes, one pair may be chance: 0, 1, 2 and "no" for not staged.
        if min(map(len, spelt)) > 1 or sum(map(len, spelt)) == len(classes):
            first, second = max(spelt, key=len)[:2]
            raise InputError(
                f"the label {label!r} is coded in more than one way: it has {_listed(classes)}, "
                f"and {classes[first]!r} and {classes[second]!r} seem to mean the same. {_FIX}"
            )


def _check_tables_agree(sample: Sample, label: str, classes: Mapping[str, str]) -> None:
    codings: dict[frozenset[str], tuple[str, dict[str, str]]] = {}
    for table in sample.tables:
        shared = Sample([table], sample.unit).shared_names(label)
        if len(shared) > 1:  # a site may well see one class only
            # A class that is rare here still shows that two sites have it in common.
            usual = frozenset(classes.keys() & table.categories(label).keys)
            codings.setdefault(usual, (table.name, shared))
    for one, other in combinations(codings, 2):
        apart = not one & other and not _are_numbers(one | other)
        # Sites that each hold a few of many classes are bridged by others, or hold numbered ones.
        unbridged = apart and not any(keys & one and keys & other for keys in codings)
        if unbridged or (len(codings) == 2 and _are_shifted(one, other)):
            first, second = (f"{_listed(codings[k][1])} in {codings[k][0]}" for k in (one, other))
            raise InputError(
                f"the label {label!r} is coded in more than one way: {first}, but {second}. {_FIX}"
            )


def _are_numbers(keys: Set[str]) -> bool:
    return all(key.removeprefix("-").isdecimal() for key in keys)


def _are_shifted(one: Set[str], other: Set[str]) -> bool:
    """Whether the same number of classes is numbered in two usual ways, as 0/1 and 1/2 are."""
    size = len(one)
    usual = [{str(start + k) for k in range(size)} for start in (0, 1)]
    usual += [{"-1", "1"}] + [{f"{start + k:02}" for k in range(size)} for start in (0, 1)]
    return len(other) == size and one in usual and other in usual


def _listed(classes: Mapping[str, str]) -> str:
    names = list(classes.values())
    return ", ".join(map(repr, names[:_SHOWN])) + ", ..." * (len(names) > _SHOWN)
