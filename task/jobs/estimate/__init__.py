"""The job `estimate`: a regression's coefficients, with intervals that include the noise.

At a site, `design.py`, `families.py` and `sums.py` give a round's sums. At the coordinator,
`newton.py` and `tails.py` choose the next round, and `pooling.py` and `intervals.py` the result.
"""
