"""How good a model is: a statistic for each kind of label, and the intervals that follow."""
