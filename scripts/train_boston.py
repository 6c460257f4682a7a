"""Five experiments on Boston house prices, which are in thousands of dollars.

  linear       one unit, written out as an equation and checked against least squares
  swish        a deep, narrow network, with a drawing of its layers
  deep         100-64-32, with loss and MAE curves
  kfold        choose the number of epochs by 4-fold cross-validation, then refit
  early-stop   Adam at 0.07; add --learning-rate 0.001 for the rate that Keras 2.15 really used

The last three keep the test rows of keras.datasets.boston_housing, whatever the seed.
"""

import textwrap

import common
import least_squares
import numpy as np
import pandas as pd
from common import Options, Scores

import mlp


def build_trainer(
    layers: list[mlp.Dense], optimizer: mlp.Adam | mlp.RMSprop, options: Options
) -> mlp.Trainer:
    """Return a trainer that, unless --raw is set, standardises the inputs and the target."""
    scaling = [] if options.raw else [mlp.Normalization()]
    model = mlp.MLP(13, [*scaling, *layers])
    return mlp.Trainer(
        model,
        loss="mse",
        optimizer=optimizer,
        metrics=["mae"],
        scale_target=not options.raw,
        seed=options.seed,
        device=options.device,
    )


def run_linear(x: pd.DataFrame, y: pd.Series, options: Options) -> Scores:
    mlp.plots.box_plot(x.iloc[:, 0]).savefig(options.out / "crim.png")
    trainer = build_trainer([mlp.Dense(1)], mlp.RMSprop(options.learning_rate), options)
    scores = fit_all_rows(trainer, x, y, options)

    network_equation, exact_equation = (
        least_squares.extract_equation(trainer.model),
        least_squares.fit_equation(x, y),
    )
    print(
        textwrap.fill(
            network_equation.format_text(str(y.name), x.columns), 90, subsequent_indent="    "
        )
    )
    predicted = trainer.predict(x)[:, 0]
    max_difference = abs(network_equation.predict(x) - predicted).max()
    print(f"The equation is within {max_difference:.2g} of predict().")
    coefficients = {
        "network": np.append(*network_equation),
        "least squares": np.append(*exact_equation),
    }
    print(pd.DataFrame(coefficients, [*x.columns, "(intercept)"]).round(4).to_string())
    mlp.write_table(x.join(y).assign(prediction=predicted), options.out / "predictions.csv")
    return {"least-squares MSE on all rows": np.mean((exact_equation.predict(x) - y) ** 2)} | scores


def run_swish(x: pd.DataFrame, y: pd.Series, options: Options) -> Scores:
    layers = [*(mlp.Dense(width, "swish") for width in (200, 5, 5, 5, 5)), mlp.Dense(1)]
    trainer = build_trainer(layers, mlp.RMSprop(options.learning_rate), options)
    mlp.plots.layers(trainer).savefig(options.out / "layers.png")
    return fit_all_rows(trainer, x, y, options)


def run_deep(x: pd.DataFrame, y: pd.Series, options: Options) -> Scores:
    train, test = mlp.keras_split_rows(len(y), seed=111)
    layers = [mlp.Dense(100, "relu"), mlp.Dense(64, "relu"), mlp.Dense(32, "relu"), mlp.Dense(1)]
    trainer = build_trainer(layers, mlp.Adam(options.learning_rate), options)
    common.print_summary(trainer)
    history = trainer.fit(
        x.iloc[train],
        y.iloc[train],
        epochs=options.epochs,
        batch_size=32,
        validation_split=0.3,
        validation_rows="random",
        callbacks=[
            mlp.ModelCheckpoint(common.make_checkpoint_template(options), save_best_only=True)
        ],
    )
    common.report_history(history, options, "mae")
    return compute_errors("test", common.load_saved_model(options), x.iloc[test], y.iloc[test])


def run_kfold(x: pd.DataFrame, y: pd.Series, options: Options) -> Scores:
    train, test = mlp.keras_split_rows(len(y), seed=113)
    x_train, y_train, x_test, y_test = x.iloc[train], y.iloc[train], x.iloc[test], y.iloc[test]
    layers = [mlp.Dense(64, "relu"), mlp.Dense(64, "relu"), mlp.Dense(1)]
    trainer = build_trainer(layers, mlp.RMSprop(options.learning_rate), options)
    common.print_summary(trainer)

    row_indices = np.arange(len(train))
    folds = [
        (np.setdiff1d(row_indices, fold_indices), fold_indices)
        for fold_indices in np.array_split(row_indices, 4)
    ]
    result = mlp.cross_validate(
        trainer, x_train, y_train, folds, epochs=options.epochs, batch_size=1, curves=True
    )
    # The tutorial's 100-epoch run is the start of its 500-epoch one.
    mae_by_epoch = result.curves("mae").loc[sorted({min(100, options.epochs), options.epochs})]
    print(f"MAE per fold:\n{mae_by_epoch.round(3).to_string()}")
    scores = {
        f"fold MAE at {epoch} epochs": mae for epoch, mae in mae_by_epoch.mean(axis=1).items()
    }

    skip = min(10, options.epochs - 1)
    smoothed_curve = result.mean_curve("mae", smoothing=0.9, skip=skip)
    curves = pd.DataFrame({"mae": result.mean_curve("mae"), "smoothed": smoothed_curve})
    mlp.write_table(curves.reset_index(), options.out / "curves.csv")
    mlp.plots.fold_curves(result, "mae").savefig(options.out / "folds.png")
    figure = mlp.plots.fold_curves(result, "mae", smoothing=0.9, skip=skip)
    figure.savefig(options.out / "folds-smoothed.png")
    best_epoch = result.best_epoch("mae", smoothing=0.9, skip=skip)
    print(f"Best epoch of the smoothed curve: {best_epoch}")

    # The published refit takes far fewer steps than were validated, because its batch is larger.
    refits = {"published": (min(80, options.epochs), 16), "validated": (best_epoch, 1)}
    for name, (epochs, batch_size) in refits.items():
        print(f"The {name} refit: {epochs} epochs at batch size {batch_size}")
        refit = trainer.fresh(options.seed)
        refit.fit(x_train, y_train, epochs=epochs, batch_size=batch_size)
        refit.save(options.out / f"{name}.safetensors")
        scores |= compute_errors(f"{name} refit's test", refit, x_test, y_test)
    return scores


def run_early_stopping(x: pd.DataFrame, y: pd.Series, options: Options) -> Scores:
    train, test = mlp.keras_split_rows(len(y), seed=113)
    layers = [mlp.Dense(52, "relu"), mlp.Dense(39, "relu"), mlp.Dense(26, "relu"), mlp.Dense(1)]
    trainer = build_trainer(layers, mlp.Adam(options.learning_rate), options)
    common.print_summary(trainer)
    history = trainer.fit(
        x.iloc[train],
        y.iloc[train],
        epochs=options.epochs,
        batch_size=32,
        validation_split=0.25,
        callbacks=[
            mlp.EarlyStopping(patience=3),
            mlp.ModelCheckpoint(common.make_checkpoint_template(options), save_best_only=True),
        ],
    )
    print(f"Learning rate {options.learning_rate:g}, {history.params['steps']} steps per epoch")
    common.report_history(history, options)
    return compute_errors("test", trainer, x.iloc[test], y.iloc[test])


def fit_all_rows(trainer: mlp.Trainer, x: pd.DataFrame, y: pd.Series, options: Options) -> Scores:
    """Fit all rows as the tutorial does, then a second model on 80% for a held-out score."""
    common.print_summary(trainer)
    common.report_history(trainer.fit(x, y, epochs=options.epochs, batch_size=32), options)
    trainer.save(options.out / "model.safetensors")
    train, test = mlp.split_rows(len(y), 0.2, seed=options.seed)
    holdout_trainer = trainer.fresh(options.seed)
    holdout_trainer.fit(x.iloc[train], y.iloc[train], epochs=options.epochs, batch_size=32)
    holdout_scores = compute_errors("held-out", holdout_trainer, x.iloc[test], y.iloc[test])
    return compute_errors("training", trainer, x, y) | holdout_scores


def compute_errors(name: str, trainer: mlp.Trainer, x: pd.DataFrame, y: pd.Series) -> Scores:
    scores = trainer.evaluate(x, y)
    return {f"{name} MSE": scores["loss"], f"{name} MAE": scores["mae"]}


EXPERIMENTS = {  # --recipe value -> (function, epochs, learning rate).
    "linear": (run_linear, 10_000, 0.001),
    "swish": (run_swish, 1000, 0.001),
    "deep": (run_deep, 300, 0.01),
    "kfold": (run_kfold, 500, 0.001),
    "early-stop": (run_early_stopping, 25, 0.07),
}


def main(arguments: common.Arguments = None) -> Scores:
    parser = common.build_parser(__doc__, "boston.csv")
    parser.add_argument("--recipe", choices=EXPERIMENTS, default="kfold", help="default: kfold")
    options = parser.parse_args(arguments)
    run_experiment, epochs, learning_rate = EXPERIMENTS[options.recipe]
    common.resolve_options(
        options, f"boston-{options.recipe}", epochs=epochs, learning_rate=learning_rate
    )
    scores = run_experiment(*common.read_numeric_table(options.data, input_count=13), options)
    common.print_output_directory(options)
    return common.print_scores(scores)


if __name__ == "__main__":
    common.run_script(main)
