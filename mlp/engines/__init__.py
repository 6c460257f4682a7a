"""Engines compute epochs. Nothing above this package depends on which engine runs."""
