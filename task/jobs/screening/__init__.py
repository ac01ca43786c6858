"""Screening: a short stage that finds a site whose table is coded unlike the others'.

`counts.py` is the site's half. At the coordinator, `comparison.py` compares the noised counts,
`outcome.py` puts what it finds in words, and `stage.py` is what a job uses.
"""
