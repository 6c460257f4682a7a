"""Configuring, training, blending and predicting with an ensemble."""
