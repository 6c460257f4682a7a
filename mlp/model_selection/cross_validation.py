"""K-fold cross-validation."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch

from mlp.callbacks.base import Callback, validate_callbacks
from mlp.callbacks.progress import EpochLogger, parse_verbosity
from mlp.data.class_weights import ClassWeight
from mlp.data.frames import check_same_order, to_pandas
from mlp.data.rows import Rows
from mlp.data.splits import Splitter
from mlp.engines.interface import Engine
from mlp.model_selection.results import CrossValidation, FoldResult
from mlp.model_selection.splits import encode_groups, resolve_outer_splits, split_off_validation
from mlp.model_selection.tasks import run_tasks
from mlp.network import MLP
from mlp.training import fit_data
from mlp.training.fit_data import FitData
from mlp.training.fit_options import FitOptions
from mlp.training.run import Run
from mlp.training.trainer import Trainer, get_learner
from mlp.utils import parallel, random
from mlp.utils.validation import validate_boolean


@runtime_checkable
class SupportsCrossValidation(Protocol):
    """An estimator, which implements its own splitting and scoring."""

    def _cross_validate(self, x: Any, y: Any, folds: Any, **options: Any) -> Any: ...


def cross_validate(
    trainer: Trainer | Callable[[], Trainer] | SupportsCrossValidation,
    x: Any,
    y: Any,
    folds: Any = 5,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    callbacks: Iterable[Callback] | None = None,
    validation_split: float | None = None,
    shuffle: bool = True,
    class_weight: ClassWeight = None,
    sample_weight: Any = None,
    groups: Any = None,
    curves: bool = False,
    seed: int | None = None,
    n_jobs: int | None = None,
    verbose: int | str = 1,
    on_columns: Callable[[Any], None] | None = None,
) -> Any:
    """Cross-validate: train a new model on each fold's training rows and score its test rows.

    Args:
        trainer: The template for each fold: its weights, scaling and optimizer state are not used,
            and it is not modified. For a custom module, a function that returns a new trainer.
            Or an `MLPClassifier` or `MLPRegressor`, which trains by its own hyperparameters.
        x, y: The inputs and the targets, as for `fit`.
        folds: A number of shuffled folds, by default 5, stratified for classes; a scikit-learn
            splitter; or pairs of training and test indices.
        epochs, batch_size, shuffle, class_weight, sample_weight, verbose: As for `Trainer.fit`.
        callbacks: Each fold gets copies. File names must contain `{fold}`, which counts from 1.
        validation_split: The fraction of each fold's training rows to validate on: the last
            ones if the test rows follow the training rows, and otherwise a random sample.
            By default 0.2 if a callback monitors a `val_` name, and otherwise none.
        groups: A group for each row, such as its patient. No split divides a group.
        curves: Also score the test rows after every epoch. Callbacks cannot see these values.
        seed: By default the trainer's.
        n_jobs: Threads, by default one per core where that helps; the results do not depend on
            it. Inside `joblib.parallel_config(backend=...)` the folds run on that backend.
        on_columns: For an estimator, as in its `fit`.

    The result is a `CrossValidation` or, for an estimator, an `EstimatorValidation`.

    >>> import mlp
    >>> trainer = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), "mse", mlp.SGD(0.1), seed=0)
    >>> x = np.linspace(-1, 1, 20)
    >>> result = cross_validate(trainer, x, 2 * x, folds=2, epochs=200, verbose=0)
    >>> result.scores["loss"].round(3).tolist()
    [0.0, 0.0]
    """
    if isinstance(trainer, SupportsCrossValidation):
        trainer_options = {
            "epochs": epochs,
            "batch_size": batch_size,
            "callbacks": callbacks,
            "validation_split": validation_split,
            "shuffle": None if shuffle else False,
            "class_weight": class_weight,
            "curves": curves or None,
        }
        if provided := [name for name, value in trainer_options.items() if value is not None]:
            raise ValueError(
                f"{provided[0]} is for a Trainer. An estimator trains by the arguments of its "
                "constructor."
            )
        common_options = {
            "groups": groups,
            "sample_weight": sample_weight,
            "seed": seed,
            "n_jobs": n_jobs,
        }
        return trainer._cross_validate(
            x, y, folds, **common_options, verbose=parse_verbosity(verbose), on_columns=on_columns
        )
    if on_columns is not None:
        raise ValueError("on_columns is for an estimator. A Trainer does not infer column types.")
    options = FitOptions(
        1 if epochs is None else epochs, 32 if batch_size is None else batch_size, shuffle
    )
    callback_list = validate_callbacks(callbacks)
    level, curves = parse_verbosity(verbose), validate_boolean("curves", curves)
    parallel.resolve_job_count(n_jobs)
    template = trainer if isinstance(trainer, Trainer) else _call_factory(trainer, 0)
    seed = template.seed if seed is None else random.resolve_seed(seed)
    data = fit_data.prepare(get_learner(template), x, y, sample_weight=sample_weight)
    rows = data.train
    check_same_order(x, groups, "groups")
    splitter = Splitter(len(rows), data.labels, encode_groups(to_pandas(groups), len(rows)))
    if validation_split is None:
        validation_split = 0.2 if any(c.requires_validation for c in callback_list) else 0.0

    tasks, parameters = [], set(template.model.parameters())
    splits = resolve_outer_splits(folds, splitter, rows.x, rows.y, splitter.groups, seed)
    for fold_number, split in enumerate(splits, 1):
        fold_trainer = _create_fold_trainer(
            trainer, random.derive_seed(seed, random.RandomStream.FOLD, fold_number), parameters
        )
        fold_data = data.split(
            *split_off_validation(splitter, split, validation_split, fold_trainer.seed)
        )
        fold_callbacks = [callback.copy_for_fold(fold_number) for callback in callback_list]
        if level == 2:
            fold_callbacks.append(EpochLogger(f"Fold {fold_number} - "))
        test_rows = rows[split[1]]
        fold_data = fold_data.apply_class_weight(class_weight)
        tasks.append(FoldTask(fold_trainer, fold_data, test_rows, options, fold_callbacks, curves))
    results = run_tasks(tasks, n_jobs, bar=level == 1)
    return CrossValidation(results, len(rows))


@dataclass
class FoldTask:
    """One fold's self-contained fit, which can be pickled and sent to another machine."""

    trainer: Trainer
    data: FitData
    test_rows: Rows
    options: FitOptions
    callbacks: list[Callback]
    curves: bool = False

    @property
    def epochs(self) -> int:
        return self.options.epochs

    def select_engine(self) -> Engine:
        learner = get_learner(self.trainer)
        learner.set_batch_size(min(self.options.batch_size, len(self.data.train)))
        return learner.engine(trains=True)

    def generate_runs(self, *extra_callbacks: Callback) -> Generator[Run, None, FoldResult]:
        trainer, learner, test_rows = self.trainer, get_learner(self.trainer), self.test_rows
        callbacks = [*self.callbacks, *extra_callbacks]
        curve_rows = test_rows if self.curves else None
        run = Run(learner, self.data, self.options, callbacks, trainer, curve_rows)
        yield run
        outputs = np.concatenate(
            [learner.predict(chunk) for chunk in test_rows.iterate_input_chunks()]
        )
        scores = learner.create_logs_scorer(test_rows)()
        return FoldResult(
            trainer, self.callbacks, run.history, run.curve, scores, test_rows.index, outputs
        )


def _call_factory(factory: Callable[[], Trainer], seed: int) -> Trainer:
    if isinstance(factory, torch.nn.Module) or not callable(factory):
        raise TypeError(
            "cross_validate needs an mlp.Trainer, a function that returns a new one, "
            "or an mlp.MLPClassifier or mlp.MLPRegressor, "
            f"but trainer is a {type(factory).__name__}."
        )
    with random.fork_torch_rng(seed, torch.device("cpu")):
        new_trainer = factory()
    if not isinstance(new_trainer, Trainer):
        raise TypeError(
            "The function passed as trainer must return mlp.Trainer(module, ...), "
            f"not a {type(new_trainer).__name__}."
        )
    return new_trainer


def _create_fold_trainer(
    trainer: Trainer | Callable[[], Trainer], seed: int, parameters: set[torch.nn.Parameter]
) -> Trainer:
    """Return a new trainer for one fold. `parameters` collects those of all factory models."""
    if isinstance(trainer, Trainer):
        is_frozen = not all(p.requires_grad for p in trainer.model.parameters())
        if type(trainer.model) is not MLP or is_frozen:
            raise ValueError(
                "Cannot reinitialize trainer.model: it is a custom module or has frozen layers. "
                "Pass a function: cross_validate(lambda: mlp.Trainer(Net(), ...), x, y)."
            )
        return trainer.fresh(seed)
    new_trainer = _call_factory(trainer, seed)
    if not parameters.isdisjoint(new_trainer.model.parameters()):
        raise ValueError(
            "The function passed as trainer must build a new module each time; folds that share "
            "weights would leak."
        )
    parameters.update(new_trainer.model.parameters())
    get_learner(new_trainer).reseed(seed)
    return new_trainer
