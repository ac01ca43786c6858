"""Training the additive model: a smooth curve for each column, and a table for a few pairs.

Sites clip each unit's gradient in a basis of smooth functions. The coordinator weighs those
functions so that the bound is spent on the ones that can be learned through the noise.
"""
