"""The project's checks. `nox --list` names them; plain `nox` runs the default ones."""

import shutil
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv|virtualenv"

PARALLEL = ("-n", "auto", "--dist", "worksteal")


@nox.session
@nox.parametrize("backend", [nox.param(name, id=name) for name in ("numpy", "strict", "cupy")])
def tests(session, backend):
    """The tests on one backend. For a GPU, name CuPy's extra: nox -s 'tests(cupy)' -- cuda13"""
    extras = ["test", *(session.posargs if backend == "cupy" else ())]
    session.install("-e", f".[{','.join(extras)}]")
    session.run("pytest", "--backend", backend, *PARALLEL)


@nox.session
def lint(session):
    """ruff, on everything."""
    session.install("ruff~=0.17.8")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session):
    """mypy, on the package."""
    session.install("-e", ".", "mypy~=2.5")
    session.run("mypy")


@nox.session(name="cuda-build")
def cuda_build(session):
    """Compile the GPU kernel and look up our CuPy names. It needs no GPU."""
    toolkit = ("cupy-cuda13x", "nvidia-cuda-nvrtc==13.0.*", "nvidia-cuda-runtime==13.0.*")
    session.install("-e", ".[test]", *toolkit)
    session.run("python", "-c", "import cupy, nvidia.cu13")  # or the tests would only skip
    session.run("pytest", *sorted(Path("tests/backend").glob("test_cupy_build*.py")))


@nox.session
@nox.parametrize("source", [nox.param(name, id=name) for name in ("wheel", "git")])
def package(session, source):
    """Install a wheel, or the last commit, and run the demo outside the checkout."""
    with tempfile.TemporaryDirectory() as directory:
        target = f"git+{Path.cwd().as_uri()}"
        if source == "wheel":
            session.install("build")
            session.run("python", "-m", "build", "--wheel", "--outdir", directory, silent=True)
            [target] = Path(directory).glob("*.whl")
        session.install(str(target))
        shutil.copy("tests/installed.py", directory)
        with session.chdir(directory):
            session.run("python", "-m", "gpudr", silent=True)
            session.run("python", "installed.py")


@nox.session
def docs(session):
    """Build the manual and the API reference in build/docs. A warning is an error."""
    session.install("-e", ".[docs]")
    session.run("sphinx-build", "--quiet", "--fail-on-warning", "docs", "build/docs")


@nox.session(venv_backend="virtualenv", default=False)
def torch(session):
    """The tests on PyTorch tensors. A requirement may follow: nox -s torch -- torch==2.13.0"""
    session.install("-e", ".[test]", *(session.posargs or ["torch"]))
    session.run("pytest", "--backend", "torch", *PARALLEL)


@nox.session(default=False)
def benchmarks(session):
    """Time gpudr beside its peers. Suites may follow: nox -s benchmarks -- knn"""
    session.install("-e", ".[bench]")
    unset = dict.fromkeys(("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"))
    session.run("python", "-m", "benchmarks", *session.posargs, env=unset)
