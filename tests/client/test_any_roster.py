"""Only a roster's own code pins it, and no roster makes a site add too little noise."""

import json
import math
import unicodedata
from contextlib import suppress

import pytest
from harness.fuzzing import clear_or_fine, edited, fuzzed, mutated_json, texts
from hypothesis import given
from hypothesis import strategies as st

from hushfed.client.masking import Masker
from hushfed.client.state.peers import Peers
from hushfed.protos.keys import derived_key, fingerprint
from hushfed.task.errors import InputError, Refused
from hushfed.task.protocol.roster import MAX_ROSTER, Roster, SiteTerms, honest_counts, parse_roster

SECRETS = b"a", b"b", b"c", b"d"
PINS = [fingerprint(derived_key(secret).public_key()) for secret in SECRETS]
PEERS = Peers(sites=dict(zip("abcd", PINS, strict=True)))
TERMS = SiteTerms(trust="distributed", pinned=PINS, colluders=1)


def masker(secret):
    return Masker("plan", derived_key(secret), secret, 1000)


ROSTER = Roster(keys=[masker(secret).signed_key for secret in SECRETS], honest=[3] * 4)


@fuzzed
@given(edited(PEERS.code) | texts)
def test_a_code_passes_only_with_the_roster_s_digits(typed):
    with clear_or_fine(InputError, Refused):
        PEERS.check_code(typed)
        digits = [str(unicodedata.digit(letter)) for letter in typed if letter.isdigit()]
        assert "".join(digits) == PEERS.code.replace("-", "")


@pytest.mark.parametrize("zero", ["0", "\uff10", "\u0660"])
def test_a_code_survives_a_word_processor_and_any_keyboard(zero):
    gap = " \r\n\u00a0\u2011\u2014\u2212\u200b"
    digits = {ord("0") + n: ord(zero) + n for n in range(10)}
    PEERS.check_code(PEERS.code.replace("-", gap).translate(digits))
    with pytest.raises(Refused):
        PEERS.check_code(PEERS.code[::-1].replace("-", gap).translate(digits))


@fuzzed
@given(mutated_json(PEERS.model_dump_json()))
def test_another_roster_has_another_code(text):
    with suppress(ValueError):
        other = Peers.model_validate_json(text)
        assert (other.code == PEERS.code) == (other.sites == PEERS.sites)


@fuzzed
@given(mutated_json(ROSTER.text) | edited(ROSTER.text), st.floats(1e-3, 1e6), st.floats(1e-6, 1e6))
def test_a_site_enters_only_a_roster_whose_honest_sites_add_the_noise(text, noise, bound):
    with clear_or_fine(), suppress(ValueError):
        roster = parse_roster(text)
        used = masker(SECRETS[0]).enter(roster, lambda: TERMS, 0)
        sent = json.loads(text)
        shares = {k["public"]: 1 / int(m) for k, m in zip(*sent.values(), strict=True)}
        assert shares.pop(ROSTER.keys[0].public) == 1 / used.honest
        assert 1 / used.honest + sum(sorted(shares.values())[:-1]) > 1 - 1e-9
        assert math.isfinite(roster.ring(noise, bound).step)


def test_the_largest_roster_is_read_and_a_longer_text_is_not():
    key = ROSTER.keys[0].model_copy(update={"max_rows": 10**9})
    largest = Roster(keys=[key] * MAX_ROSTER, honest=[MAX_ROSTER] * MAX_ROSTER)
    assert parse_roster(largest.text).keys == largest.keys
    with pytest.raises(ValueError, match="too long"):
        parse_roster(largest.text + " " * len(largest.text))


@fuzzed
@given(
    mutated_json(
        TERMS.model_copy(update={"pinned": None})
        .model_dump_json()
        .replace("null", json.dumps(PINS))
    )
)
def test_whatever_terms_one_site_tells_the_others_accept_their_shares(text):
    try:
        odd = SiteTerms.model_validate_json(text)
    except ValueError:
        return
    honest = honest_counts(dict.fromkeys(PINS, TERMS) | {PINS[0]: odd}, 0)
    assert TERMS.check_shares(honest.pop(PINS[1]), honest, 0).honest >= 1
