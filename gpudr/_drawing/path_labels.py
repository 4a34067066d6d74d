"""The labels of the steps of a selection path."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

from gpudr._drawing.text import MAX_NAME_LENGTH, PLAIN_TEXT, truncate_name
from gpudr._typing import HostArray


def describe_change(previous: set[int], subset: set[int], names: Sequence[Any]) -> str:
    """Name the added and removed features, or count them if a swap's names are too long."""
    changes = {
        sign: [str(names[index]) for index in sorted(columns)]
        for sign, columns in (("+", subset - previous), ("−", previous - subset))
        if columns
    }
    label = "  ".join(
        f"{sign} {truncate_name(', '.join(moved))}" for sign, moved in changes.items()
    )
    if len(changes) == 1 or len(label) <= MAX_NAME_LENGTH:
        return label
    return f"{len(changes['+'])} added, {len(changes['−'])} removed"


def label_sizes(ax: Axes, sizes: HostArray, labels: list[str], priorities: HostArray) -> None:
    """Label the top axis in order of priority, skipping labels that would overlap."""
    line_pixels = 1.25 * FontProperties(size="small").get_size_in_points() * ax.figure.dpi / 72
    min_spacing = line_pixels * abs(np.subtract(*ax.get_xlim())) / ax.bbox.width
    ticks: dict[int, str] = {}
    for index in np.argsort(-priorities, kind="stable"):
        if labels[index] and all(abs(sizes[index] - size) >= min_spacing for size in ticks):
            ticks[sizes[index]] = labels[index]
    top = ax.secondary_xaxis("top")
    top.set_xticks(list(ticks), list(ticks.values()), rotation=90, fontsize="small", **PLAIN_TEXT)
