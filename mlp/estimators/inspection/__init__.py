"""Intervals, attributions, importances and checks of the training data."""
