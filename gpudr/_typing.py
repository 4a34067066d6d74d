"""Type aliases shared by the package."""

from typing import Any

from numpy.typing import NDArray

type Array = Any  # of any array-API library, on any device
type HostArray = NDArray[Any]
type DType = Any
type Subset = tuple[int, ...]  # column indices, ascending
