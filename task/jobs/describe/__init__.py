"""The job `describe`: a count, a Table 1 and survival curves.

`sums.py` is all that runs at a site. `outline.py` chooses the cells to count in, and `figures.py`
turns the noised counts into figures, with `cells.py`, `numbers.py` and `survival.py`.
"""
