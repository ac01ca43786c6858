"""The job `evaluate`: how good a saved run's model is at the sites, overall, by group and by site.

`saved.py` rebuilds the model, `sums.py` and `figures.py` are a site's half, and `learner.py` is the
coordinator's. The metrics are those of `train/metrics/`.
"""
