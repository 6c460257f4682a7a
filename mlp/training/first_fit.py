"""The column names and scaling that a model adapts to before its first training step."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mlp.network import adapt_normalization
from mlp.training.fit_data import FitData
from mlp.training.learner import Learner
from mlp.utils.statistics import compute_mean_and_variance


@contextmanager
def adapt_with_rollback(learner: Learner, data: FitData) -> Iterator[None]:
    """Adapt the schema, target scaling and normalization to `data`; roll back on an error."""
    state, previous_schema = learner.state, learner.schema
    state.refresh()
    snapshot = state.snapshot(optimizer=False)
    mean, scale = previous_schema.target_mean, previous_schema.target_scale
    if learner.scale_target and scale is None:
        exact_mean, variance, _ = compute_mean_and_variance([data.train.y])
        mean = exact_mean.astype(np.float32)
        scale = np.where(variance > 0, np.sqrt(variance), 1).astype(np.float32)
    try:
        learner.schema = dataclasses.replace(data.schema, target_mean=mean, target_scale=scale)
        adapt_normalization(learner.model, data.train.iterate_input_chunks)
        yield
    except BaseException:
        state.restore(snapshot)
        learner.schema = previous_schema
        raise
