"""Run benchmark suites, and exit with 1 if a target is missed."""

import argparse
import os
import pkgutil
import platform
import sys
from importlib import import_module
from importlib.metadata import version

import benchmarks
from benchmarks.runner import run_suite


def main() -> int:
    suites = {
        suite.name: suite
        for module in pkgutil.iter_modules(benchmarks.__path__, "benchmarks.")
        if module.name != "benchmarks.gpu"  # it has its own command, and sets SCIPY_ARRAY_API
        for suite in getattr(import_module(module.name), "SUITES", ())
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)} (default: all)")
    parser.add_argument("--only", default="", help="run the cases whose names match this pattern")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scikit-learn", "numba"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, {libraries}")
    results = [run_suite(suites[name], arguments.only) for name in arguments.suites or suites]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
