"""Checks for whoever must approve a result: `verify` for one run, and `audit` for the code."""
