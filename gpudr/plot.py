"""Plots of fitted estimators. Each function takes `ax=` and returns the Axes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gpudr._backend.device import to_host
from gpudr._data.frames import convert_to_numpy, is_frame
from gpudr._data.tables import take_columns
from gpudr._data.validation import check_parameter, is_count
from gpudr._lda.estimator import LDA
from gpudr._pca.estimator import PCA
from gpudr._selection.selector import Selector
from gpudr._typing import HostArray

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    from gpudr._drawing.biplot import LabelLayout, draw_loadings, draw_row_labels
    from gpudr._drawing.path_labels import describe_change, label_sizes
    from gpudr._drawing.samples import draw_samples
except ImportError as error:
    raise ImportError(
        "gpudr.plot needs matplotlib: install gpudr with its extra 'plot'."
    ) from error

__all__ = ["biplot", "explained_variance", "projection", "selection_path"]


def selection_path(selector: Selector | Pipeline, *, ax: Axes | None = None) -> Axes:
    """Plot the best score of each subset size, with its standard error and the chosen size.

    The top axis shows how each subset differs from the previous one. If those labels do not all
    fit, the ones with the largest change in score are shown.

    Parameters
    ----------
    selector : selector or Pipeline
        A fitted gpudr selector, or a pipeline that ends in one.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = _get_final_estimator(selector, (Selector,), "selectors")
    ax, history = _get_axes(ax), fitted.history_
    best_first = np.lexsort((-history["mean_score"], history["size"]))
    steps = best_first[np.unique(history["size"][best_first], return_index=True)[1]]
    is_backward = history["size"][0] > history["size"][-1]
    steps = steps[::-1] if is_backward else steps
    sizes, scores = history["size"][steps], history["mean_score"][steps]
    [line] = ax.plot(sizes, scores, marker="o" if len(steps) <= 50 else None, markersize=4)
    if (errors := np.nan_to_num(history["std_err"][steps])).any():
        band = {"color": line.get_color(), "alpha": 0.2, "linewidth": 0}
        ax.fill_between(sizes, scores - errors, scores + errors, label="± 1 standard error", **band)
    chosen = history["size"][fitted.best_index_]
    ax.axvline(chosen, color="C3", linestyle="--", linewidth=1, label=f"chosen: {chosen}")

    names = _get_feature_names(selector, fitted)
    subsets = [set(fitted.subsets_[step]) for step in steps]
    start = set() if sizes[0] == 1 and not is_backward else subsets[0]
    labels = [
        describe_change(previous, subset, names)
        for previous, subset in zip([start, *subsets], subsets, strict=False)
    ]
    label_sizes(ax, sizes, labels, np.nan_to_num(np.abs(np.diff(scores, prepend=np.inf))))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("Number of features")
    ax.set_ylabel(fitted.scoring if isinstance(fitted.scoring, str) else "Score")
    ax.legend()
    return ax


def explained_variance(model: PCA | LDA | Pipeline, *, ax: Axes | None = None) -> Axes:
    """Plot each component's explained variance ratio as a bar, and their cumulative sum.

    Parameters
    ----------
    model : PCA, LDA or Pipeline
        A fitted estimator, or a pipeline that ends in one.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = _get_final_estimator(model, (PCA, LDA), "PCA or LDA")
    ax, ratios = _get_axes(ax), to_host(fitted.explained_variance_ratio_)
    numbers, is_short = np.arange(1, len(ratios) + 1), len(ratios) <= 50
    ax.bar(numbers, ratios, width=0.8 if is_short else 1.0, label="each")
    marker = "o" if is_short else None
    ax.plot(numbers, ratios.cumsum(), "C1", marker=marker, markersize=4, label="cumulative")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(0, 1.05)
    is_pca = isinstance(fitted, PCA)
    ax.set_xlabel("Principal component" if is_pca else "Discriminant")
    ax.set_ylabel("Variance explained" if is_pca else "Between-class variance explained")
    ax.legend(loc="center right")
    return ax


def projection(
    model: PCA | LDA | Pipeline,
    X: Any,
    y: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    ax: Axes | None = None,
) -> Axes:
    """Plot the samples on two components, or a histogram on one.

    Of more than 50,000 samples, a seeded subsample is drawn that keeps rare classes.

    Parameters
    ----------
    model : PCA, LDA or Pipeline
        A fitted estimator, or a pipeline that ends in one.
    X : array-like of shape (n_samples, n_features)
        The input of `model.transform`.
    y : array-like of shape (n_samples,), optional
        Class labels or continuous values that color the samples.
    components : sequence of int, default=(1, 2)
        One or two component numbers, counted from 1. A model with one component plots that one.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = _get_final_estimator(model, (PCA, LDA), "PCA or LDA")
    has_one = fitted.explained_variance_ratio_.shape[0] == 1
    indices = _check_components(fitted, [1] if has_one and components == (1, 2) else components)
    ax = _get_axes(ax)
    draw_samples(ax, _project_samples(model, X, indices), y, "C0")
    _label_components(ax, fitted, indices)
    return ax


def biplot(
    pca: PCA | Pipeline,
    X: Any,
    y: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    row_labels: Any = None,
    max_features: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Plot the samples on two principal components, with the loadings as arrows.

    All arrows are scaled by one factor, to the extent of the samples.

    Parameters
    ----------
    pca : PCA or Pipeline
        A fitted PCA, or a pipeline that ends in one.
    X : array-like of shape (n_samples, n_features)
        The input of `pca.transform`.
    y : array-like of shape (n_samples,), optional
        Class labels or continuous values that color the samples.
    components : pair of int, default=(1, 2)
        The component numbers, counted from 1.
    row_labels : array-like of shape (n_samples,), optional
        Text for each sample. Up to 200 are shown, farthest from the origin first, except those
        that would overlap another label.
    max_features : int, default=15
        The number of arrows. The longest are shown.
    ax : matplotlib.axes.Axes, optional
        The Axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    fitted = _get_final_estimator(pca, (PCA,), "PCA")
    if fitted.n_components_ < 2:
        raise ValueError(f"A biplot needs 2 components, but this PCA has {fitted.n_components_}.")
    indices = _check_components(fitted, components, min_count=2)
    ax, points = _get_axes(ax), _project_samples(pca, X, indices)
    draw_samples(ax, points, y, "0.6")
    loadings = to_host(fitted.loadings_)[:, indices]
    if fitted.whiten:
        loadings = loadings / np.sqrt(to_host(fitted.explained_variance_)[indices])
    names = _get_feature_names(pca, fitted)
    feature_texts = draw_loadings(ax, loadings, names, max_features, float(abs(points).max()))
    row_texts = [] if row_labels is None else draw_row_labels(ax, points, row_labels)
    ax.add_artist(LabelLayout(feature_texts, row_texts))
    ax.set_aspect("equal", adjustable="datalim")
    ax.autoscale_view()
    _label_components(ax, fitted, indices)
    return ax


def _get_axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _get_final_estimator(model: Any, types: tuple[type, ...], expected: str) -> Any:
    while isinstance(model, Pipeline):
        model = model[-1]
    if not isinstance(model, types):
        raise TypeError(f"This plot takes gpudr's {expected}, not {type(model).__name__}.")
    check_is_fitted(model)
    return model


def _get_feature_names(model: Any, final: Any) -> Sequence[Any]:
    """Return the names of the final estimator's inputs, which earlier pipeline steps may hold."""
    if final._columns is None and isinstance(model, Pipeline) and len(model) > 1:
        with suppress(AttributeError):  # a step has no get_feature_names_out
            return list(model[:-1].get_feature_names_out())
    return final._columns or [f"x{index}" for index in range(final.n_features_in_)]


def _check_components(model: PCA | LDA, components: Any, min_count: int = 1) -> list[int]:
    """Return zero-based indices for the one-based `components`."""
    n_components = model.explained_variance_ratio_.shape[0]
    is_valid = np.ndim(components) == 1 and min_count <= len(components) <= 2
    is_valid = is_valid and all(is_count(n) and 1 <= n <= n_components for n in components)
    expected = f"{'two' if min_count == 2 else 'one or two'} integers from 1 to {n_components}"
    check_parameter("components", components, is_valid, expected)
    return [int(number) - 1 for number in components]


def _project_samples(model: Any, X: Any, indices: list[int]) -> HostArray:
    points = take_columns(model.transform(X), tuple(indices))
    return convert_to_numpy(points) if is_frame(points) else to_host(points)


def _label_components(ax: Axes, model: PCA | LDA, indices: list[int]) -> None:
    ratios = to_host(model.explained_variance_ratio_)
    prefix = "PC" if isinstance(model, PCA) else "LD"
    for axis, index in zip((ax.xaxis, ax.yaxis), indices, strict=False):
        axis.set_label_text(f"{prefix} {index + 1} ({ratios[index]:.1%})")
