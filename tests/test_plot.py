"""The plots show the fitted values, and users' names as plain text."""

import io
from itertools import combinations, pairwise

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from backends import as_array

matplotlib.use("agg")

import matplotlib.pyplot as plt
from matplotlib.text import Text

from gpudr import LDA, PCA, SequentialFeatureSelector, plot
from selecting import make_classification_table, make_regression_table
from support import assert_close

NAMES = ["cost $ per $\\unit", "_hidden", "a^b_{", "$x$", "e", "f", "g"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def render_text(ax):
    """Render the figure, which raises on invalid mathtext, and return its visible text."""
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return {text.get_text(): text for text in ax.figure.findobj(Text) if text.get_visible()}


def test_selection_path_shows_scores_band_choice_and_moves(xp):
    X, y = make_regression_table()
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select="one_se").fit(
        as_array(xp, X), y
    )
    _, given = plt.subplots()
    assert plot.selection_path(selector, ax=given) is given
    path, choice = given.lines
    assert_close(path.get_xydata(), np.column_stack([range(1, 8), selector.scores_]))
    assert choice.get_xdata()[0] == selector.n_features_to_select_
    band = given.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(max(selector.scores_ + selector.history_["std_err"]))
    assert {f"+ x{j}" for j in range(7)} <= set(render_text(given))


@pytest.mark.parametrize("model", [PCA(3), LDA()])
def test_explained_variance(xp, model):
    X, y = make_classification_table()
    ax = plot.explained_variance(model.fit(as_array(xp, X), y))
    heights = [bar.get_height() for bar in ax.patches]
    assert_close(heights, model.explained_variance_ratio_)
    assert_close(ax.lines[0].get_ydata(), np.cumsum(heights))


@pytest.mark.parametrize("model", [PCA(3), LDA()])
def test_projection_gives_each_class_a_color(xp, model):
    X, y = make_classification_table()
    [scatter] = plot.projection(
        model.fit(as_array(xp, X), y), as_array(xp, X), as_array(xp, y)
    ).collections
    order = np.argsort(scatter.get_offsets()[:, 0])
    points = model.transform(X)[:, :2]
    assert_close(scatter.get_offsets()[order].data, points[np.argsort(points[:, 0])])
    pairs = np.column_stack([scatter.get_facecolors()[order], y[np.argsort(points[:, 0])]])
    assert len(np.unique(pairs, axis=0)) == 3


def test_one_axis_is_a_histogram_and_a_continuous_y_has_a_color_bar():
    X, y = make_classification_table(2)
    assert sum(bar.get_height() for bar in plot.projection(LDA().fit(X, y), X, y).patches) == len(X)
    assert len(plot.projection(PCA().fit(X), X, X[:, 0]).figure.axes) == 2


def test_many_rows_are_subsampled_keeping_a_rare_class():
    X, y = np.random.default_rng(0).normal(size=(200_000, 3)), np.arange(200_000) < 5
    ax = plot.projection(PCA().fit(X), X, y)
    counts = np.unique(ax.collections[0].get_facecolors(), axis=0, return_counts=True)[1]
    assert counts.min() == 5
    assert f"{counts.sum():,} of 200,000 rows" in render_text(ax)


def test_biplot_arrows_follow_the_loadings(xp):
    X, _ = make_classification_table()
    pca = PCA(standardize=True).fit(as_array(xp, X))
    tips = {text.get_text(): text.xy for text in plot.biplot(pca, as_array(xp, X)).texts}
    factors = (
        np.array([tips[f"x{j}"] for j in range(7)]) / PCA(2, standardize=True).fit(X).loadings_
    )
    assert_close(factors, np.full((7, 2), abs(factors[0, 0])), 1e-6)


def test_users_names_stay_plain_text():
    X, y = make_classification_table()
    frame, labels = pd.DataFrame(X, columns=NAMES), np.array(NAMES)[y]
    selector = SequentialFeatureSelector(LDA(), n_features_to_select="best").fit(frame, y)
    pca = PCA().set_output(transform="pandas").fit(frame)
    for ax, shown in (
        (plot.selection_path(selector), [f"+ {name}" for name in NAMES]),
        (plot.biplot(pca, frame), NAMES),
        (plot.projection(pca, frame, labels), NAMES[:3]),
    ):
        texts = render_text(ax)
        assert not any(texts[name].get_parse_math() for name in shown)


def test_errors_name_the_cause():
    X, y = make_classification_table()
    with pytest.raises(NotFittedError):
        plot.explained_variance(PCA())
    with pytest.raises(TypeError, match="not PCA"):
        plot.selection_path(PCA().fit(X))
    with pytest.raises(ValueError, match="needs 2 components"):
        plot.biplot(PCA(1).fit(X), X)
    with pytest.raises(ValueError, match="240 rows, but y has 3"):
        plot.projection(PCA().fit(X), X, y[:3])
    with pytest.raises(ValueError, match="'components' parameter must be one or two integers"):
        plot.projection(PCA(3).fit(X), X, components=(0, 1))
    with pytest.raises(ValueError, match="row_labels has shape"):
        plot.biplot(PCA(3).fit(X), X, row_labels=["a"])


def get_top_labels(ax):
    ax.figure.draw_without_rendering()
    return sorted(ax.child_axes[0].get_xticklabels(), key=lambda text: text.get_position()[0])


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_labels_of_a_floating_search_describe_the_plotted_subsets(direction):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(60, 9)) @ rng.normal(size=(9, 9))
    selector = SequentialFeatureSelector(
        Ridge(), n_features_to_select="best", direction=direction, floating=True
    ).fit(X, X[:, :4].sum(axis=1) + 6 * rng.normal(size=60))
    assert len(selector.subsets_) > 9
    ranked = sorted(zip(selector.scores_, selector.subsets_, strict=True))
    best = {len(subset): {f"x{index}" for index in subset} for _, subset in ranked}
    is_forward = direction == "forward"
    subset = set() if is_forward else set(best[9])
    for text in get_top_labels(plot.selection_path(selector))[:: 1 if is_forward else -1]:
        for change in text.get_text().split("  "):
            names = set(change[2:].split(", "))
            subset = subset | names if change[0] == "+" else subset - names
        assert subset == best[text.get_position()[0]]
    assert len(subset) == (9 if is_forward else 1)


def test_labels_of_a_long_path_do_not_overlap():
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select="best")
    _, axes = plt.subplots(1, 2, figsize=(12, 5))
    labels = get_top_labels(
        plot.selection_path(selector.fit(*make_regression_table(n_features=57)), ax=axes[0])
    )
    assert len(labels) > 12
    for left, right in pairwise(labels):
        assert left.get_window_extent().x1 <= right.get_window_extent().x0


def test_plots_take_a_pipeline_and_other_components():
    X, y = make_classification_table()
    frame = pd.DataFrame(X, columns=NAMES)
    pipeline = make_pipeline(StandardScaler(), PCA(4)).fit(frame)
    expected = pipeline.transform(frame)[:, [3, 1]]
    for ax in (
        plot.projection(pipeline, frame, components=(4, 2)),
        plot.biplot(pipeline, frame, y, components=(4, 2), row_labels=[f"r{i}" for i in y]),
    ):
        assert_close(np.sort(ax.collections[0].get_offsets().data, 0), np.sort(expected, 0))
        assert (ax.get_xlabel()[:4], ax.get_ylabel()[:4]) == ("PC 4", "PC 2")
    assert {*NAMES, "r0", "r2"} <= set(render_text(ax))
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 3
    assert len(plot.explained_variance(pipeline).patches) == 4
    selection = make_pipeline(StandardScaler(), SequentialFeatureSelector(LDA())).fit(frame, y)
    first = NAMES[selection[-1].subsets_[0][0]]
    assert f"+ {first}" in render_text(plot.selection_path(selection))


def get_label_boxes(ax):
    ax.figure.draw_without_rendering()
    texts = [text for text in ax.texts if text.get_visible() and text.get_text()]
    return {text.get_text(): Text.get_window_extent(text) for text in texts}


@pytest.mark.parametrize("figsize", [(4, 3.5), (6, 5), (12, 4)])
def test_biplot_labels_stay_inside_the_axes_and_do_not_overlap(figsize):
    X, y = load_wine(return_X_y=True, as_frame=True)
    pca, row_labels = PCA(standardize=True).fit(X), [f"row {index}" for index in X.index]
    ax = plot.biplot(pca, X, y, row_labels=row_labels)
    get_label_boxes(ax)
    ax.figure.set_size_inches(figsize)  # the layout follows a later resize
    boxes = get_label_boxes(ax)
    lowest = pca.transform(X)[:, 1].argmin()  # no arrow points near it
    assert {*X.columns, row_labels[lowest]} <= set(boxes)
    assert len(boxes) >= X.shape[1] + 8
    assert all(ax.bbox.contains(*corner) for box in boxes.values() for corner in box.get_points())
    assert not any(first.overlaps(second) for first, second in combinations(boxes.values(), 2))


@pytest.mark.parametrize("file_format", ["pdf", "svg"])
def test_biplot_without_arrows_labels_every_separate_row(file_format):
    X = np.array([[-2, 0, 0], [2, 0, 0.1], [0, 1, 0], [0, -1, 0]])
    ax = plot.biplot(PCA(2).fit(X), X, row_labels=list("abcd"), max_features=0)
    ax.figure.savefig(io.BytesIO(), format=file_format)
    assert {text.get_text() for text in ax.texts if text.get_visible()} == set("abcd")
