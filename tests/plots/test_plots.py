import io
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn import metrics

import mlp
from mlp import plots
from mlp.plots.canvas import find_korean_font

SPECIAL_NAMES = ["$5 ^^ $9", "_hidden"]  # The first is a formula that mathtext cannot parse.


def make_history(**series):
    history = mlp.History({})
    for epoch, values in enumerate(zip(*series.values(), strict=True)):
        history.record(epoch, dict(zip(series, values, strict=True)))
    return history


def get_curves(axes):
    return {line.get_label(): np.array(line.get_xydata()).T.tolist() for line in axes.lines}


def render_text(figure):
    with warnings.catch_warnings(action="error", category=UserWarning):  # As for a missing glyph.
        figure.savefig(io.BytesIO())
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def test_learning_curves_are_one_based_and_mark_best_epoch():
    history = make_history(loss=[3, 2, 1], mae=[6, 5, 4], val_loss=[3, 1, 2], val_mae=[9, 8, 7])

    loss, mae = map(get_curves, plots.learning_curves(history).axes)

    assert loss["validation"] == [[1, 2, 3], [3, 1, 2]]
    assert mae["training"] == [[1, 2, 3], [6, 5, 4]]
    assert loss["best epoch: 2"][0] == mae["best epoch: 2"][0] == [2, 2]
    (only_axes,) = plots.learning_curves(history, "mae", monitor="val_mae").axes
    assert "best epoch: 3" in get_curves(only_axes)


def test_fold_curves_keep_their_epoch_numbers_when_some_are_skipped(table):
    trainer = mlp.Trainer(mlp.MLP(4, [mlp.Dense(1)]), "mse", seed=0)
    result = mlp.cross_validate(trainer, *table[:2], 3, epochs=6, curves=True, verbose=0)

    curves = get_curves(plots.fold_curves(result, smoothing=0.9, skip=2).axes[0])

    epochs, means = curves["mean"]
    assert epochs == curves["smoothed mean"][0] == [3, 4, 5, 6]
    assert means[-1] == pytest.approx(result.scores["loss"].mean())
    assert "best epoch: 6" in curves


def test_confusion_matrix_matches_scikit_learn():
    y_true, y_pred = np.random.default_rng(0).choice(["b", "a", "c"], (2, 200))

    axes = plots.confusion_matrix(y_true, y_pred).axes[0]

    counts = metrics.confusion_matrix(y_true, y_pred)
    assert [int(text.get_text()) for text in axes.texts] == counts.ravel().tolist()
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "b", "c"]


def test_correlation_ranking_sorts_by_magnitude_and_keeps_sign(table):
    x, y, _ = table
    frame = pd.DataFrame(x, columns=list("abcd")).assign(text="t", constant=1, y=y)

    axes = plots.correlation_ranking(frame, "y", top=2).axes[0]

    assert [label.get_text() for label in axes.get_yticklabels()] == ["b", "a"]
    expected = [np.corrcoef(x[:, column], y)[0, 1] for column in (1, 0)]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx(expected)


@pytest.mark.parametrize("name", [*SPECIAL_NAMES, "집값"])
def test_plots_render_names_verbatim_and_keep_no_global_state(name):
    if not name.isascii() and not find_korean_font():
        pytest.skip("needs a Korean font")
    frame = pd.DataFrame({name: [1.0, 2, 4], "b": [2, 1, 0]})
    rc_params = repr(matplotlib.rcParams)
    figures = [
        plots.learning_curves(make_history(**{name: [2, 1]})),
        plots.real_vs_predicted(frame[name], frame.b),
        plots.confusion_matrix([name, "b"], ["b", "b"]),
        plots.correlation_ranking(frame, "b"),
        plots.pair_plot(frame),
        plots.box_plot(frame),
        plots.importances({name: 1.0}),
        plots.layers(mlp.MLP(20, [mlp.Dropout(0.1), mlp.Dense(1, name=name)])),
    ]

    for figure in figures:
        assert name in render_text(figure)
        assert figure.canvas.manager is None  # pyplot keeps no reference to it.
    assert repr(matplotlib.rcParams) == rc_params


@pytest.mark.skipif(not find_korean_font(), reason="needs a Korean font")
def test_korean_title_added_later_renders_and_repr_is_png():
    figure = plots.importances({"a": 1.0})
    figure.suptitle("변수 중요도")

    assert "변수 중요도" in render_text(figure)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_large_inputs_are_downsampled():
    values = np.random.default_rng(0).normal(size=500_000)
    labels = np.arange(500_000) % 150

    for figure, expected_text in [
        (plots.real_vs_predicted(values, values + 2), "RMSE 2 on 500,000 rows"),
        (plots.confusion_matrix(labels, labels), "100 commonest of 150 classes"),
        (plots.pair_plot(pd.DataFrame({"a": values, "b": labels})), "a"),
    ]:
        assert expected_text in render_text(figure)
        assert all(len(c.get_offsets()) <= 5000 for a in figure.axes for c in a.collections)


@pytest.mark.parametrize(
    ("plot", "arguments", "expected_message"),
    [
        (plots.real_vs_predicted, ([1, 2], [1, 2, 3]), "equal length"),
        (plots.real_vs_predicted, ([1, 2], [1, np.nan]), "NaN"),
        (plots.confusion_matrix, ([0, 1], [0.2, 0.7]), "not probabilities"),
        (plots.confusion_matrix, (["0", "1"], [0, 1]), "one type"),
        (plots.correlation_ranking, (pd.DataFrame({"price": [1]}), "prise"), "price"),
        (plots.pair_plot, (pd.DataFrame(np.eye(50)),), "at most 12"),
        (plots.learning_curves, (make_history(loss=[1]), "los"), "loss"),
    ],
)
def test_invalid_plot_arguments_are_rejected(plot, arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        plot(*arguments)


def test_show_registers_figure_with_pyplot_temporarily(monkeypatch):
    from matplotlib import pyplot

    shown_figures, figure = [], mlp.plots.box_plot([1, 2, 3])
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda block: shown_figures.append(pyplot.gcf()))
    figure.show()

    assert shown_figures == [figure] and not pyplot.get_fignums()
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(("log", "label"), [(True, "loss (log scale)"), (False, "loss")])
def test_axis_label_indicates_log_scale(log, label):
    history = mlp.Trainer(mlp.MLP(1, [mlp.Dense(1)]), "mse").fit([1], [9], epochs=3, verbose=0)

    assert mlp.plots.learning_curves(history, log=log).axes[0].get_ylabel() == label
