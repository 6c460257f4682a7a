"""Classify sonar returns as mines or rocks, and compare training, test and 5-fold accuracy."""

import common

import mlp


def main(arguments: common.Arguments = None) -> common.Scores:
    parser = common.build_parser(__doc__, "sonar.csv")
    options = common.resolve_options(parser.parse_args(arguments), "sonar", epochs=200)

    x, y = common.read_numeric_table(options.data, input_count=60)
    print(f"Rows per class: {y.value_counts().to_dict()}")
    scaling = [] if options.raw else [mlp.Normalization()]
    model = mlp.MLP(
        60, [*scaling, mlp.Dense(24, "relu"), mlp.Dense(10, "relu"), mlp.Dense(1, "sigmoid")]
    )
    trainer = mlp.Trainer(
        model,
        loss="bce",
        optimizer=mlp.Adam(options.learning_rate),
        metrics=["accuracy"],
        seed=options.seed,
        device=options.device,
    )
    common.print_summary(trainer)

    print("\n1. Train on all rows. A score on those same rows says nothing about new ones.")
    trainer.fit(x, y, epochs=options.epochs, batch_size=10)
    training_accuracy = trainer.evaluate(x, y)["accuracy"]
    print(f"Accuracy on all rows: {training_accuracy:.4f}")

    print("\n2. Hold out 30% of the rows, and start again.")
    train, test = mlp.split_rows(len(y), 0.3, seed=options.seed, labels=y)
    x_train, y_train, x_test, y_test = x.iloc[train], y.iloc[train], x.iloc[test], y.iloc[test]
    trainer = trainer.fresh(options.seed)
    common.report_history(
        trainer.fit(x_train, y_train, epochs=options.epochs, batch_size=10), options
    )
    accuracy = trainer.evaluate(x_test, y_test)["accuracy"]
    print(f"Training accuracy: {trainer.evaluate(x_train, y_train)['accuracy']:.4f}")
    print(f"Test accuracy: {accuracy:.4f}")
    matrix = mlp.plots.confusion_matrix(y_test, (trainer.predict(x_test) > 0.5).astype(int))
    matrix.savefig(options.out / "confusion.png")

    trainer.save(options.out / "model.safetensors")
    reloaded_accuracy = common.load_saved_model(options).evaluate(x_test, y_test)["accuracy"]
    print(f"Test accuracy after saving and loading: {reloaded_accuracy:.4f}")

    print("\n3. One small test set is noisy, so hold out each row once. Every fold starts anew.")
    result = mlp.cross_validate(trainer, x, y, folds=5, epochs=options.epochs, batch_size=10)
    print(result.scores.round(4).to_string())
    mlp.write_table(result.scores.reset_index(), options.out / "folds.csv")
    common.print_output_directory(options)
    mean_accuracy = result.scores["accuracy"].mean()
    print(f"Mean 5-fold accuracy: {mean_accuracy:.4f}")
    return {
        "training accuracy": training_accuracy,
        "test accuracy": accuracy,
        "5-fold accuracy": mean_accuracy,
    }


if __name__ == "__main__":
    common.run_script(main)
