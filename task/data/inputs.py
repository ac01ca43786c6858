"""A model's several inputs, kept as one structured array with a field for each.

They are then sampled, padded and hashed row by row, like any other array. Inputs that were given in
order are named by their position: "0", "1" and so on.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushfed.task.errors import InputError
from hushfed.task.model import Array
from hushfed.task.study import Study
from hushfed.task.tables.keys import cell_text

log = logging.getLogger("hushfed")

NUMBER_KINDS = "biuf"
_EXAMPLES = 1000  # enough to tell a majority
# As NumPy spells them.
_NUMBER = re.compile(r"-?([0-9]+(\.[0-9]+)?(e[+-][0-9]+)?|inf)|nan|True|False")


def joined(parts: Mapping[Any, Any]) -> Array:
    """One structured array of these inputs. Any that is text is left out.

    Unless it spells numbers: a site's refusal of that input would then tell of one odd record.
    """
    arrays = {str(name): as_array(name, values) for name, values in parts.items()}
    for name in [name for name, array in arrays.items() if _is_text(array)]:
        if _spells_numbers(arrays[name]):
            raise InputError(
                f"the input {name!r} holds numbers as text, which one odd value can cause in "
                "NumPy. Convert it to numbers, or remove it if it is not an input"
            )
        log.warning(f"Left out {name!r}: it holds text, and a model's inputs are numbers.")
        del arrays[name]
    if not arrays:
        raise InputError("the data has no input that holds numbers; turn text into tokens first")
    for name, array in arrays.items():
        if not name or array.dtype.kind not in NUMBER_KINDS or not array.ndim:
            raise InputError(
                f"the input {name!r} must be named, and hold numbers for every example; it is "
                f"{array.dtype} of shape {array.shape}"
            )
    rows = {name: len(array) for name, array in arrays.items()}
    if len(set(rows.values())) > 1:
        raise InputError(f"each input needs a row for each example, and their rows are {rows}")
    whole = np.empty(max(rows.values()), [(n, a.dtype, a.shape[1:]) for n, a in arrays.items()])
    for name, array in arrays.items():
        whole[name] = array
    return whole


def only_numbers(inputs: Array) -> Array:
    """The inputs that a site may serve: a study that tried any others would find one odd record."""
    parts = separate(inputs)
    if all(part.dtype.kind in NUMBER_KINDS for part in parts.values() or [inputs]):
        return inputs
    if not parts:
        raise InputError(f"inputs must be numbers in every example, not {described(inputs)}")
    return joined(parts)


def separate(inputs: Array) -> dict[str, Array]:
    """A view of each of several inputs, by name. A plain array has none."""
    return {name: inputs[name] for name in inputs.dtype.names or ()}


def single(inputs: Array) -> Array:
    """An input that is the only one needs no name."""
    parts = list(separate(inputs).values())
    return parts[0] if len(parts) == 1 else inputs


def described(inputs: Array) -> str:
    """One example's types and shapes, for a message."""
    named = [f"{name}: {described(part)}" for name, part in separate(inputs).items()]
    return ", ".join(named) or f"{inputs.dtype} of shape {inputs.shape[1:]}"


def declaration(inputs: Array) -> dict[str, dict[str, Any]]:
    """A study's `inputs` for these."""
    return {
        name: {"shape": part.shape[1:], "type": _type_of(part.dtype)}
        for name, part in separate(inputs).items()
    }


def as_declared(inputs: Array, study: Study, at_site: bool) -> tuple[Array, NDArray[np.bool_]]:
    """The study's inputs in its order and types, and the rows that those types can hold.

    Only names and shapes can make it fail `at_site`. A type cannot, as one record may decide it.
    """
    parts = separate(inputs)
    wanted = {name: declared.shape for name, declared in study.inputs.items()}
    # An input with a name can be left out. Without names, one too many may have moved the others.
    found = {n: part.shape[1:] for n, part in parts.items() if n in wanted or n.isdecimal()}
    if found != wanted:
        listed = ", ".join(f"{name}: shape {shape}" for name, shape in wanted.items())
        has = described(inputs) if parts else f"one input with no name, {described(inputs)}"
        raise InputError(f"the study's inputs are {listed}. The data has {has}")
    dtype = np.dtype([(name, one.type, one.shape) for name, one in study.inputs.items()])
    fits = np.ones(len(inputs), bool)
    if inputs.dtype == dtype:
        return inputs, fits
    whole = np.empty(len(inputs), dtype)
    for name, values in separate(whole).items():
        with np.errstate(all="ignore"):
            values[...] = parts[name]
        if values.dtype.kind == "f":
            continue
        same = (values == parts[name]).all(axis=tuple(range(1, values.ndim)))
        fits &= same
        if changed := np.count_nonzero(~same):
            problem = (
                f"the study declares the input {name!r} as {values.dtype}, which cannot hold its "
                f"values in {changed:,} of {len(same):,} examples"
            )
            if not at_site:
                raise InputError(problem)
            log.warning(f"{problem}; they are left out")
    return whole, fits


def as_array(name: Any, values: Any) -> Array:
    """The named input's values, or an `InputError` if they are ragged."""
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(
            f"the input {name!r} must have one shape in every example: pad or cut it to a size "
            "that you chose without looking at the records"
        ) from None


def stacked(name: Any, examples: Sequence[Array]) -> Array:
    """One input of every example. Text in some would otherwise turn the rest into text too."""
    texts = set(map(_is_text, examples))
    if len(texts) > 1:
        raise InputError(f"the input {name!r} holds numbers in some examples, and not in others")
    return np.full(len(examples), "") if True in texts else as_array(name, examples)


def _is_text(values: Array) -> bool:
    if values.dtype.hasobject:
        return all(value is None or isinstance(value, str) for value in values.flat)
    return values.dtype.kind in "SUT"


def _spells_numbers(texts: Array) -> bool:
    firsts = [np.ravel(example)[:1].tolist() for example in np.atleast_1d(texts)[:_EXAMPLES]]
    numbers = sum(bool(_NUMBER.fullmatch(cell_text(cell))) for first in firsts for cell in first)
    return 2 * numbers >= len(firsts) > 0


def _type_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return "float32" if dtype.itemsize <= 4 else "float64"
    return dtype.name if dtype.name in ("bool", "uint8") else "int64"
