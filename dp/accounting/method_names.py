"""The accounting methods' names. They stand apart, so that `--help` need not load NumPy."""

from typing import Literal, get_args

Method = Literal["pld", "rdp", "moments", "zcdp", "advanced", "basic"]
METHODS: tuple[Method, ...] = get_args(Method)
