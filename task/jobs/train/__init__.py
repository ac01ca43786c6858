"""The job `train`: learn the encoding, fit a model by DP-SGD, and score it on held-out units."""
