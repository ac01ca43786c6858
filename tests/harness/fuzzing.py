"""What the fuzz tests share. `HUSHFED_FUZZ=20000` makes a long run of them."""

import json
import os
import time
import tracemalloc
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

CASES = int(os.environ.get("HUSHFED_FUZZ", "60"))
fuzzed = settings(max_examples=CASES, suppress_health_check=list(HealthCheck))

_WORDS = ["", " ", "NA", "true", "1", "1.0", "1,5", "1.500", "007", "1e5", "1e+999", "-0", "٣", "²"]
_WORDS += ["2020-01-01", "2020-02-30", "0000-01-01", "1/0", "5/9", ">= 5", "9" * 400, "x" * 2000]
_NUMBERS = [0, 1, -1, 2, 10**6, 2**31, 2**63, 2**70, 1e-300, 5e-324, 1e-30, 1e30, 1e308, -1e308]
texts = st.sampled_from(_WORDS) | st.text(max_size=8)
numbers = st.sampled_from(_NUMBERS) | st.integers(-3, 600) | st.floats()
_from_python = st.sampled_from(
    [
        *(10**400, 1j, b"x", "\ud800", date.min, date.max, datetime(2020, 1, 1, 3)),
        *(Decimal("1.5"), Decimal("sNaN"), Decimal("1e999"), Fraction(1, 3), Fraction(10**400)),
        *(np.float32(0.1), np.int64(3), np.True_, np.datetime64("2020-01-01"), np.complex64(1j)),
        *(np.timedelta64(1, "D"), np.arange(3), np.array("x"), range(10**12), {1, 2}, object()),
    ]
)


def _nested(atoms, keys):
    return st.recursive(
        atoms,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2),
        max_leaves=4,
    )


json_values = _nested(st.none() | st.booleans() | numbers | texts, texts)
python_values = _nested(json_values | st.dates() | _from_python, texts | st.integers(0, 2))


@st.composite
def mutated(draw, whole, values=json_values):
    """A copy with up to three parts changed, each at any depth, and mostly to one of its kind."""

    def changed(part):
        if not (part and isinstance(part, dict | list)):
            return draw(numbers | values if isinstance(part, int | float) else texts | values)
        copy, how = part.copy(), draw(st.integers(0, 11))
        key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
        if how < 9:
            copy[key] = changed(copy[key])
        elif how == 9:
            del copy[key]
        elif how == 10 and isinstance(copy, list):
            return draw(st.sampled_from([copy[::-1], copy * 2, copy * 300, copy[:1], []]))
        elif how == 10:
            copy[draw(st.integers(-3, 12).map(str) | texts)] = copy[key]
        else:
            return draw(values)
        return copy

    for _ in range(draw(st.integers(1, 3))):
        whole = changed(whole)
    return whole


def mutated_json(text):
    return mutated(json.loads(text)).map(json.dumps)


@st.composite
def edited(draw, text):
    """The text with a few spans replaced, as by slips in an editor."""
    pieces = texts | st.sampled_from([*'[]{}=,."\n-#', "nan", "inf", "[" * 2000, "9" * 5000])
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(pieces) + text[start + draw(st.integers(0, 6)) :]
    return text


@contextmanager
def clear_or_fine(*refusals):
    """The block ends soon and in little memory; if it is refused, in a few plain lines."""
    began = time.process_time()
    tracemalloc.start()
    try:
        yield
    except refusals as error:
        said = str(error)
        if not 10 < len(said) < 1500 or any(map(said.__contains__, _JARGON)):
            pytest.fail(f"unclear: {said:.2000}")
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert time.process_time() - began < 5
    assert peak < 200 << 20


_JARGON = "pydantic", "constrained-", "function-", "isoformat", "convert", "ufunc", "instance of"
