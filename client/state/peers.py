"""Pinning peers: the roster that the coordinator shows, its code, and the one confirmed."""

import hashlib
import json
import re
from typing import Annotated, Literal

from pydantic import Field

from hushfed.task.errors import InputError, Refused
from hushfed.task.protocol.roster import MAX_ROSTER, Fingerprint
from hushfed.task.validation import Document

# 166 bits. A coordinator that shows two rosters needs only a collision, which takes half of those.
_GROUPS, _DIGITS = 10, 5


class Peers(Document):
    """Sites' fingerprints by name, this site's included. `peers.json` has the confirmed ones."""

    format: Literal[1] = 1
    sites: Annotated[dict[str, Fingerprint], Field(max_length=MAX_ROSTER)] = {}

    @property
    def code(self) -> str:
        """Groups of digits, which anyone can read aloud in any language."""
        digest = hashlib.sha256(json.dumps(["hushfed roster", sorted(self.sites.items())]).encode())
        digits = str(int.from_bytes(digest.digest())).zfill(_GROUPS * _DIGITS)[-_GROUPS * _DIGITS :]
        return "-".join(re.findall("." * _DIGITS, digits))

    def check_code(self, typed: str) -> None:
        """Only its digits matter, in any script: a word processor changes what is between them."""
        digits = "".join(str(int(letter)) for letter in typed if letter.isdecimal())
        if len(digits) != _GROUPS * _DIGITS or any(map(str.isalnum, re.sub(r"\d", "", typed))):
            raise InputError(
                f"a roster's code is {_GROUPS} groups of {_DIGITS} digits, with no letters; this "
                f"has {len(digits)} digits"
            )
        if digits != self.code.replace("-", ""):
            raise Refused(
                "that is not the code of the roster that this site is shown, so nothing is pinned. "
                "Look for a typing mistake first. If a site has joined or left since, compare the "
                "codes again. If they still differ, the coordinator is showing different rosters"
            )
