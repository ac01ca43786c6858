"""The built-in models, and the predictor that joins any model to its encoding."""
