"""Parsing numbers, dates and times."""
