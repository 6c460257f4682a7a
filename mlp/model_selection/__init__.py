"""Cross-validation, and the scheduling of many runs."""
