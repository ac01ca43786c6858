"""DP-SGD for one holder of data, with no federation; and the plain optimizers that it wraps."""
