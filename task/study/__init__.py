"""The study: its keys, and its TOML file. Everything in a study is declared, and so public."""

from hushfed.task.study.keys import Column, Study

__all__ = ["Column", "Study"]
