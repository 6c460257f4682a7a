"""The scikit-learn estimators for raw tables."""
