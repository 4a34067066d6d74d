"""Run by `nox -s package` against an installed gpudr, in a directory outside the checkout."""

import os
import sys
import tempfile
from pathlib import Path

import gpudr

package = Path(gpudr.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists()

# Root ignores permissions, so make numba's trial write fail as in a read-only installation.
os.environ.pop("NUMBA_CACHE_DIR", None)


def raise_permission_error(*args, **kwargs):
    raise PermissionError("read-only file system")


tempfile.TemporaryFile = raise_permission_error

from sklearn.datasets import make_classification  # noqa: E402
from sklearn.neighbors import KNeighborsClassifier  # noqa: E402

X, y = make_classification(3000, 12, n_informative=3, n_redundant=0, shuffle=False, random_state=0)
assert {0, 1, 2} >= set(gpudr.SBS(KNeighborsClassifier(), 2).fit(X, y).indices_)
assert "numba" in sys.modules
assert not list(package.rglob("*.nbi"))
