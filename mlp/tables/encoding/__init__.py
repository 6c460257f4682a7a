"""Inferring column types, and encoding columns."""
