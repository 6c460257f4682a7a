"""Classify wines as red or white, with early stopping and a checkpoint of the best epoch.

The tutorial's variants:
  --epochs 50                  a short run
  --no-early-stop              all 2,000 epochs, whose loss plot shows overfitting
  --epochs 50 --every-epoch    a checkpoint per epoch, named by its validation accuracy
"""

import common

import mlp


def main(arguments: common.Arguments = None) -> common.Scores:
    parser = common.build_parser(__doc__, "wine.csv")
    parser.add_argument("--no-early-stop", action="store_true", help="train for all the epochs")
    parser.add_argument("--every-epoch", action="store_true", help="save every epoch's model")
    options = common.resolve_options(parser.parse_args(arguments), "wine", epochs=2000)

    x, y = common.read_numeric_table(options.data, input_count=12)
    train, test = mlp.split_rows(len(y), 0.2, seed=options.seed, labels=y)

    # Normalization learns each column's mean and variance from the training rows.
    scaling = [] if options.raw else [mlp.Normalization()]
    model = mlp.MLP(
        12,
        [
            *scaling,
            mlp.Dense(30, "relu"),
            mlp.Dense(12, "relu"),
            mlp.Dense(8, "relu"),
            mlp.Dense(1, "sigmoid"),
        ],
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

    callbacks: list[mlp.Callback] = [
        mlp.ModelCheckpoint(common.make_checkpoint_template(options), save_best_only=True)
    ]
    if not options.no_early_stop:
        callbacks.append(mlp.EarlyStopping(patience=20))
    if options.every_epoch:
        name = "epochs/{epoch:02d}-{val_accuracy:.4f}.safetensors"
        callbacks.append(mlp.ModelCheckpoint(common.make_checkpoint_template(options, name)))
    history = trainer.fit(
        x.iloc[train],
        y.iloc[train],
        epochs=options.epochs,
        batch_size=500,
        validation_split=0.25,
        validation_rows="random",  # The file has the red wines first; its last rows are all white.
        callbacks=callbacks,
    )
    print(common.report_history(history, options).to_string(max_rows=10))
    common.print_output_directory(options)

    # The test rows are used once, on the model that the validation rows chose.
    best_trainer = mlp.load(options.out / "model.safetensors", device=options.device)
    accuracy = best_trainer.evaluate(x.iloc[test], y.iloc[test])["accuracy"]
    print(f"Test accuracy: {accuracy:.4f}")
    return {"test accuracy": accuracy, "epochs run": len(history.epoch)}


if __name__ == "__main__":
    common.run_script(main)
