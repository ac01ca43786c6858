"""A text file's characters: unpacked if it is gzipped, and decoded."""

import codecs
import gzip
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from hushfed.task.errors import InputError
from hushfed.task.given import shown
from hushfed.task.tables.limits import BLOCK, check_unpacked

UTF_8 = "utf-8"
# In these, a character in one row can switch how the rows after it are decoded.
_SHIFTING = re.compile(r"iso2022.*|utf-7|hz|idna|punycode|.*escape")
# In these, real text is as good as never valid UTF-8. A few words of GBK can be.
_ONE_BYTE = re.compile(r"cp125\d|iso8859-\d+")


def encoding_name(given: str) -> str:
    """Python's own name for a text encoding, or an `InputError`."""
    try:
        io.TextIOWrapper(io.BytesIO(), given)  # unlike `lookup`, refuses codecs such as base64
        name = codecs.lookup(given).name.removesuffix("-sig")
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"There is no text encoding {shown(given)}. Give one such as utf-8, cp1252 or utf-16."
        ) from None
    if _SHIFTING.fullmatch(name):
        raise InputError(f"In {name}, one row can change how others are read. Save it as UTF-8.")
    return name


def mistaken_utf8(name: str, encoding: str | None) -> InputError:
    return InputError(
        f"{name} is UTF-8 text, and reading it as {encoding} would garble its accents. Give "
        '--encoding utf-8 (in Python, encoding="utf-8"), and save any other file as UTF-8 too.'
    )


@dataclass(frozen=True)
class TextFile:
    """A text file, with what messages call it."""

    path: Path
    name: str
    gzipped: bool
    encoding: str

    @classmethod
    def at(cls, path: Path, name: str, gzipped: bool, encoding: str | None) -> "TextFile":
        """With no `encoding`, the first four bytes tell UTF-8 from UTF-16 and UTF-32.

        They belong to the header. A guess from the rest would let one row decide for all.
        """
        with gzip.open(path) if gzipped else path.open("rb") as file:
            start = file.read(4)
        text = cls(path, name, gzipped, encoding or encoding_name(json.detect_encoding(start)))
        if start.startswith(codecs.BOM_UTF8) and text.encoding != UTF_8:
            raise mistaken_utf8(name, text.encoding)
        return text

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """The text after any byte-order mark, with its line ends as they are."""
        opener = gzip.open if self.gzipped else open
        with opener(self.path, "rt", encoding=self.encoding, newline="") as text:
            try:
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError as error:
                raise self.wrong_encoding() from error

    def blocks(self) -> Iterator[bytes]:
        """The unpacked bytes. It raises as soon as there are too many for what has been read."""
        with self.path.open("rb") as packed:
            file = gzip.GzipFile(fileobj=packed) if self.gzipped else packed
            while block := file.read(BLOCK):
                check_unpacked(self.name, file.tell(), packed.tell())
                yield block

    def is_really_utf8(self) -> bool:
        """Whether it was given another encoding, yet has accents and all of them are UTF-8."""
        if not _ONE_BYTE.fullmatch(self.encoding):
            return False
        try:
            return sum(not text.isascii() for text in codecs.iterdecode(self.blocks(), UTF_8)) > 0
        except UnicodeError:
            return False

    def wrong_encoding(self) -> InputError:
        usual = "cp1252" if self.encoding == UTF_8 else UTF_8
        return InputError(
            f"{self.name} is not {self.encoding.upper()} text. Name its encoding, as in --encoding "
            f'{usual} (in Python, encoding="{usual}"). Excel on Windows writes cp1252 in Western '
            "Europe and the Americas."
        )
