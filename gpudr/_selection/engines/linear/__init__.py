"""The engines for models that solve a linear system: least squares, ridge regression and LDA."""

from gpudr._selection.engines.linear.discriminant import DiscriminantEngine
from gpudr._selection.engines.linear.regression import LinearEngine

__all__ = ["DiscriminantEngine", "LinearEngine"]
