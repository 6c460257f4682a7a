"""Predict house prices in Ames from the five columns most correlated with the price."""

import common
import least_squares
import pandas as pd

import mlp
from mlp.metrics.functions import rmse
from mlp.plots.correlations import compute_correlations

TARGET = "SalePrice"


def main(arguments: common.Arguments = None) -> common.Scores:
    parser = common.build_parser(__doc__, "ames.csv")
    options = common.resolve_options(parser.parse_args(arguments), "house", epochs=2000)

    table = mlp.read_table(options.data)
    if TARGET not in table.select_dtypes("number") or table[TARGET].hasnans or table.shape[1] < 2:
        raise ValueError(
            f"{options.data} needs inputs and a column {TARGET!r} with a price in every row, "
            "as Kaggle's house_train.csv has."
        )
    columns = pd.DataFrame({"type": table.dtypes.astype(str), "missing": table.isna().sum()})
    mlp.write_table(columns.reset_index(names="column"), options.out / "columns.csv")
    print(f"Column types: {columns['type'].value_counts().to_dict()}")
    print(columns.query("missing > 0").sort_values("missing", ascending=False).to_string())

    train_and_validation, test = mlp.split_rows(len(table), 0.2, seed=options.seed)
    train, validation = (
        train_and_validation[i]
        for i in mlp.split_rows(len(train_and_validation), 0.25, seed=options.seed)
    )

    # In a text column, "NA" or an empty cell means "no pool" or "no alley", which is a category.
    y = table[TARGET]
    x = pd.get_dummies(table.drop(columns=TARGET), dummy_na=True, dtype=float)
    # The means and the ranking use only the training rows, to avoid leaking test data.
    x = x.fillna(x.iloc[train].mean())
    ranking = compute_correlations(x.iloc[train], y.iloc[train])
    print(f"\nCorrelation with {TARGET}:\n{ranking.head(10).round(3).to_string()}\n")
    figure = mlp.plots.correlation_ranking(x.iloc[train], y.iloc[train])
    figure.savefig(options.out / "correlations.png")
    x = x[ranking.index[:5]]
    print(f"Inputs: {', '.join(x.columns)}")
    mlp.plots.pair_plot(x.join(y).iloc[train]).savefig(options.out / "pairs.png")

    scaling = [] if options.raw else [mlp.Normalization()]
    model = mlp.MLP(
        x.shape[1],
        [
            *scaling,
            mlp.Dense(10, "relu"),
            mlp.Dense(30, "relu"),
            mlp.Dense(40, "relu"),
            mlp.Dense(1),
        ],
    )
    trainer = mlp.Trainer(
        model,
        loss="mse",
        optimizer=mlp.Adam(options.learning_rate),
        metrics=["rmse"],
        scale_target=not options.raw,
        seed=options.seed,
        device=options.device,
    )
    common.print_summary(trainer)
    history = trainer.fit(
        x.iloc[train],
        y.iloc[train],
        epochs=options.epochs,
        batch_size=32,
        validation_data=(x.iloc[validation], y.iloc[validation]),
        callbacks=[
            mlp.EarlyStopping(patience=20),
            mlp.ModelCheckpoint(common.make_checkpoint_template(options), save_best_only=True),
        ],
    )
    common.report_history(history, options)

    best_trainer, x_test, y_test = common.load_saved_model(options), x.iloc[test], y.iloc[test]
    houses = pd.DataFrame({"real": y_test, "predicted": best_trainer.predict(x_test)[:, 0]}).head(
        50
    )
    print(houses.round().astype(int).to_string())
    mlp.write_table(houses.reset_index(names="row"), options.out / "predictions.csv")
    figure = mlp.plots.real_vs_predicted(houses.real, houses.predicted, name=TARGET, by_row=True)
    figure.savefig(options.out / "predictions.png")
    common.print_output_directory(options)

    linear_baseline = least_squares.fit_equation(
        x.iloc[train_and_validation], y.iloc[train_and_validation]
    )
    scores = {
        "least-squares test RMSE": rmse(y_test.to_numpy(), linear_baseline.predict(x_test)),
        "validation RMSE": history["val_rmse"][history.best_epoch()],
        "test RMSE": best_trainer.evaluate(x_test, y_test)["rmse"],
    }
    return common.print_scores(scores)


if __name__ == "__main__":
    common.run_script(main)
