"""The arrows and labels of a biplot."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox
from scipy.optimize import isotonic_regression

from gpudr._drawing.text import PLAIN_TEXT, truncate_name
from gpudr._typing import HostArray

_MAX_ROW_LABELS = 200  # more labels would not be legible
_GAP_POINTS = 3  # between a label and what it names
_MAX_LABEL_FRACTION = 0.25  # of the Axes' width, reserved for the labels on each side
_ROW_LABEL_DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])  # in order of preference
_LABEL_STYLE: dict[str, Any] = {
    "xytext": (0, 0),
    "textcoords": "offset points",
    "ha": "center",
    "va": "center",
    "in_layout": False,  # `LabelLayout` keeps them inside the Axes
    **PLAIN_TEXT,
}


def draw_loadings(
    ax: Axes, loadings: HostArray, names: Sequence[Any], max_features: int, extent: float
) -> list[Annotation]:
    """Draw the longest arrows, scaled to `extent`, and return their labels."""
    lengths = np.hypot(*loadings.T)
    longest = np.argsort(-lengths, kind="stable")[:max_features]
    tips = loadings[longest] * (0.9 * extent / (lengths.max() or 1.0))
    arrow = {"arrowstyle": "->", "color": "C3", "shrinkA": 0, "shrinkB": 0}
    connector = {"arrowstyle": "-", "color": "C3", "linewidth": 0.4, "linestyle": ":"}
    texts = []
    for feature, tip in zip(longest, tips, strict=True):
        ax.annotate("", tip, (0, 0), arrowprops=arrow, zorder=2)
        texts.append(
            ax.annotate(
                truncate_name(names[feature]),
                tip,
                arrowprops=connector | {"relpos": (float(tip[0] < 0), 0.5)},
                fontsize="small",
                bbox={"facecolor": "white", "alpha": 0.7, "pad": 0.5, "linewidth": 0},
                **_LABEL_STYLE,
            )
        )
    ax.update_datalim(tips)
    _reserve_label_width(ax, tips, texts)
    return texts


def _reserve_label_width(ax: Axes, tips: HostArray, texts: list[Annotation]) -> None:
    fractions = np.minimum(_measure_texts(texts)[:, 0] / ax.bbox.width, _MAX_LABEL_FRACTION)
    shifts = np.column_stack([np.copysign(fractions, tips[:, 0]), np.zeros(len(tips))])
    for _ in range(5):  # wider limits make each label wider in data units; this converges
        ax.update_datalim(tips + shifts * ax.dataLim.width)


def draw_row_labels(ax: Axes, points: HostArray, row_labels: Any) -> list[Annotation]:
    """Return the labels of the rows farthest from the origin, farthest first."""
    labels = np.asarray(row_labels, dtype=object)
    if labels.shape != (len(points),):
        raise ValueError(f"X has {len(points)} rows, but row_labels has shape {labels.shape}.")
    style = {"fontsize": "x-small", "color": "0.25", **_LABEL_STYLE}
    rows = np.argsort(-np.hypot(*points.T), kind="stable")[:_MAX_ROW_LABELS]
    return [ax.annotate(truncate_name(labels[row]), points[row], **style) for row in rows]


class LabelLayout(Artist):
    """Positions the labels before each draw, as only then are the Axes' size and limits final."""

    zorder = 0  # before the labels

    def __init__(self, feature_texts: list[Annotation], row_texts: list[Annotation]) -> None:
        super().__init__()
        self._feature_texts, self._row_texts = feature_texts, row_texts
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        ax, gap = cast(Axes, self.axes), renderer.points_to_pixels(_GAP_POINTS)
        boxes = _position_feature_texts(ax, self._feature_texts, gap, renderer)
        for text in self._row_texts:
            text.set_visible(True)  # an invisible text has no size
        sizes = _measure_texts(self._row_texts, renderer)
        for text, size in zip(self._row_texts, sizes, strict=True):
            offsets = _ROW_LABEL_DIRECTIONS * (size / 2 + gap)
            for offset in offsets:
                box = _make_box(ax.transData.transform(text.xy) + offset, size)
                if all(ax.bbox.contains(*corner) for corner in box.get_points()) and (
                    not box.padded(gap / 3).count_overlaps(boxes)
                ):
                    text.xyann = offset * _GAP_POINTS / gap
                    boxes.append(box)
                    break
            else:
                text.set_visible(False)


def _position_feature_texts(
    ax: Axes, texts: list[Annotation], gap: float, renderer: Any
) -> list[Bbox]:
    """Put each label beside its arrow's tip, inside the Axes, and return their pixel boxes."""
    sizes, frame = _measure_texts(texts, renderer), ax.bbox
    tips = np.reshape([text.xy for text in texts], (-1, 2))
    is_right, tips = tips[:, 0] >= 0, ax.transData.transform(tips)
    half_widths, line_height = sizes[:, 0] / 2 + gap, sizes[:, 1].max(initial=0) + gap / 3
    centers = tips.copy()
    centers[:, 0] += np.where(is_right, half_widths, -half_widths)
    centers[:, 0] = np.clip(centers[:, 0], frame.x0 + half_widths, frame.x1 - half_widths)
    for side in (is_right, ~is_right):
        if side.any():
            centers[side, 1] = _spread_heights(tips[side, 1], line_height, frame)
    for text, offset in zip(texts, centers - tips, strict=True):
        text.xyann = offset * _GAP_POINTS / gap
    return list(map(_make_box, centers, sizes))


def _spread_heights(heights: HostArray, line_height: float, frame: Bbox) -> HostArray:
    """Return the nearest heights that are `line_height` apart, and within `frame` if they fit."""
    order, offsets = np.argsort(heights), line_height * np.arange(len(heights))
    lowest = isotonic_regression(heights[order] - offsets).x
    lowest = np.clip(lowest, frame.y0 + line_height, frame.y1 - line_height - offsets[-1])
    return (lowest + offsets)[np.argsort(order)]


def _measure_texts(texts: list[Annotation], renderer: Any = None) -> HostArray:
    """Return each text's width and height in pixels, without its connector."""
    return np.reshape([Text.get_window_extent(text, renderer).size for text in texts], (-1, 2))


def _make_box(center: HostArray, size: HostArray) -> Bbox:
    return Bbox([center - size / 2, center + size / 2])
