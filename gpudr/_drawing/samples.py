"""Scatter plots and histograms of samples, colored by their targets."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from gpudr._data.labels import check_labels
from gpudr._drawing.text import PLAIN_TEXT, truncate_name
from gpudr._typing import HostArray

_MAX_LEGEND_CLASSES = 20  # the colors of "tab20"
_MAX_POINTS = 50_000  # more points only overlap, and are slow to draw


def draw_samples(ax: Axes, points: HostArray, y: Any, default_color: str) -> None:
    labels = np.zeros(len(points)) if y is None else check_labels(y)
    if len(labels) != len(points):
        raise ValueError(f"X has {len(points)} rows, but y has {len(labels)}.")
    is_numeric = labels.dtype.kind in "biuf"
    classes, codes = np.unique(labels if is_numeric else labels.astype(str), return_inverse=True)
    has_legend = len(classes) <= _MAX_LEGEND_CLASSES
    colormap = plt.get_cmap("tab10" if len(classes) <= 10 else "tab20")
    palette = to_rgba_array(default_color) if y is None else colormap(np.arange(len(classes)) % 20)
    groups = codes if has_legend else np.zeros_like(codes)
    if points.shape[1] == 1:
        edges = np.histogram_bin_edges(points, 40).tolist()
        for group in range(groups.max() + 1):
            ax.hist(points[groups == group], edges, color=palette[group], alpha=0.6)
        ax.set_ylabel("Samples")
    elif has_legend or not is_numeric:
        shown = _subsample_rows(groups)
        _draw_scatter(ax, points, shown, palette[codes[shown]])
    else:
        shown = _subsample_rows(groups)
        scatter = _draw_scatter(ax, points, shown, labels[shown])
        ax.figure.colorbar(plt.cm.ScalarMappable(scatter.norm, scatter.cmap), ax=ax)
    if y is not None and has_legend:
        handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in palette]
        legend = ax.legend(
            handles, ["name"] * len(handles), loc="upper left", bbox_to_anchor=(1, 1)
        )
        # Set afterwards, because matplotlib hides a label that starts with "_".
        for text, label in zip(legend.get_texts(), classes, strict=True):
            text.set(text=truncate_name(label), **PLAIN_TEXT)


def _subsample_rows(groups: HostArray) -> HostArray:
    """Return row indices in random order, so that no class is drawn over another."""
    rng = np.random.default_rng(0)
    probabilities = np.maximum(_MAX_POINTS / len(groups), 200 / np.bincount(groups))
    return rng.permutation(np.flatnonzero(rng.random(len(groups)) < probabilities[groups]))


def _draw_scatter(ax: Axes, points: HostArray, shown: HostArray, colors: HostArray) -> Any:
    if len(shown) < len(points):
        ax.set_title(f"{len(shown):,} of {len(points):,} rows", loc="right", fontsize="small")
    size, is_dense = np.clip(20_000 / len(shown), 2, 20), len(shown) > 5_000
    style: dict[str, Any] = {
        "alpha": 0.5 if is_dense else 0.8,
        "linewidths": 0,
        "rasterized": is_dense,
    }
    return ax.scatter(points[shown, 0], points[shown, 1], size, colors, **style)
