"""Argument validation, seeds, threads, atomic writes and exceptions."""
