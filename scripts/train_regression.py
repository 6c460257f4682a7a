"""Regression on any numeric table whose last column is the target.

The tutorial's table is not public, so without --data one of the same size is generated.
"""

import common
import numpy as np
import pandas as pd

import mlp


def generate_data(seed: int) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(0, [10, 100, 1, 6], (1000, 4)), columns=["a", "b", "c", "d"])
    y = 3 * x.a + x.b * x.c + 10 * np.sin(x.d) + rng.normal(0, 1, len(x))
    return x, y.rename("y")


def train_model(x: pd.DataFrame, y: pd.Series, options: common.Options) -> mlp.History:
    scaling = [] if options.raw else [mlp.Normalization()]
    model = mlp.MLP(
        x.shape[1],
        [
            *scaling,
            mlp.Dense(64, "relu", name="hidden_1"),
            mlp.Dense(32, "relu", name="hidden_2"),
            mlp.Dense(1, name="output"),
        ],
    )
    trainer = mlp.Trainer(
        model,
        loss="mse",
        optimizer=mlp.Adam(options.learning_rate),
        metrics=["r2"],
        scale_target=not options.raw,
        seed=options.seed,
        device=options.device,
    )
    return trainer.fit(
        x,
        y,
        epochs=options.epochs,
        batch_size=32,
        validation_split=0.2,  # From the training rows: test rows must not select the epoch.
        validation_rows="random",
        callbacks=[
            mlp.ModelCheckpoint(common.make_checkpoint_template(options), save_best_only=True)
        ],
    )


def main(arguments: common.Arguments = None) -> common.Scores:
    parser = common.build_parser(__doc__, data=None)
    parser.set_defaults(seed=42)
    options = common.resolve_options(parser.parse_args(arguments), "regression", epochs=500)

    if options.data is None:
        print("Using a generated table, as the tutorial's is not public. Pass --data for your own.")
    x, y = common.read_numeric_table(options.data) if options.data else generate_data(options.seed)
    train, test = mlp.split_rows(len(y), 0.2, seed=options.seed)

    history, rerun = (train_model(x.iloc[train], y.iloc[train], options) for _ in range(2))
    best_trainer = common.load_saved_model(options)
    common.print_summary(best_trainer)
    print(f"A rerun with the same seed is identical: {history.history == rerun.history}")
    common.report_history(history, options)
    figure = mlp.plots.real_vs_predicted(y.iloc[test], best_trainer.predict(x.iloc[test]))
    figure.savefig(options.out / "predictions.png")
    common.print_output_directory(options)

    row = x.iloc[test[:1]]  # In original units: the model scales its inputs.
    print(f"One test row:\n{row.to_string(index=False)}")
    print(
        f"Predicted {y.name}: {best_trainer.predict(row).item():.6g}, real: {y.iloc[test[0]]:.6g}"
    )
    scores = best_trainer.evaluate(x.iloc[test], y.iloc[test])
    return common.print_scores({"test MSE": scores["loss"], "test R2": scores["r2"]})


if __name__ == "__main__":
    common.run_script(main)
