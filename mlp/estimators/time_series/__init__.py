"""Trend, seasonality and drift of a target over time."""
