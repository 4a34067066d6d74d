"""The manual's examples run, and its statements about the whole package hold."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import gpudr
from gpudr.__main__ import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def extract_examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    namespace = {"__name__": "example"}
    for code in extract_examples(page):
        if "cupy" not in gpudr.available_backends():
            code = code.replace("import cupy", "import numpy")
        exec(compile(code, page.name, "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(
        r"^python3 .*pytest.*$", PAGES[0].read_text(encoding="utf-8"), re.MULTILINE
    )
    assert command in (ROOT / ".ci" / "run").read_text()


def test_the_demo_shows_all_three_methods(capsys):
    main()
    shown = capsys.readouterr().out
    for part in ("backend: ", "0.911  proline", "36.2%, 19.2%, 11.1%", "held-out accuracy: 1.000"):
        assert part in shown


def test_importing_loads_no_optional_or_slow_dependency():
    code = """
import sys, sklearn.feature_selection, sklearn.linear_model, sklearn.neighbors
before = set(sys.modules)
import gpudr
print({"cupy", "numba", "dask", "pandas", "matplotlib"} & (set(sys.modules) - before))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_missing_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert gpudr.available_backends() == ("numpy",)
    with pytest.raises(RuntimeError, match=r"not installed.*cuda12"):
        gpudr.SBS(gpudr.LDA(), 1, backend="cupy").fit(np.eye(2), [0, 1])


def iter_public_callables():
    """Yield the exported functions, and the public methods that gpudr defines on its classes."""
    for module in (gpudr, gpudr.mlxtend, gpudr.plot):
        for member in (getattr(module, name) for name in module.__all__):
            methods = inspect.getmembers(member, inspect.isfunction)
            yield from (
                function
                for name, function in (methods if inspect.isclass(member) else [("", member)])
                if not name.startswith("_") and function.__module__.startswith("gpudr")
            )


def test_public_callables_document_their_parameters_and_result():
    missing = set()
    for function in iter_public_callables():
        docstring = inspect.getdoc(function) or ""
        patterns = [r"Returns\n-------"] + [
            rf"Parameters\n----------.*^[\w, *]*\b{name}\b"
            for name in inspect.signature(function).parameters
            if name != "self"
        ]
        if not all(re.search(pattern, docstring, re.DOTALL | re.MULTILINE) for pattern in patterns):
            missing.add(function.__qualname__)
    assert not missing


@pytest.mark.parametrize("name", gpudr.__all__)
def test_inspect_finds_the_source(name):
    assert inspect.getsource(getattr(gpudr, name)).split()[1].startswith(name)
