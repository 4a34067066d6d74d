"""Checkpoints: resuming, telling searches apart, sharing a file, and refusing a damaged one."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.base import clone
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from backends import as_array
from gpudr import LDA, ExhaustiveFeatureSelector, SequentialFeatureSelector
from gpudr._selection.checkpoint.file import CheckpointFile
from gpudr._selection.checkpoint.fingerprint import compute_fingerprint
from gpudr._selection.checkpoint.schema import SearchRecord
from gpudr._selection.engines.fallback import FallbackEngine
from gpudr._selection.engines.refit import RefitEngine
from gpudr._selection.search import tuning
from gpudr._selection.search.base import Step
from selecting import LookupRegressor, assert_same_search, make_indexed_table, make_regression_table
from support import assert_equal

TESTS = Path(__file__).parents[1]
X, Y = make_regression_table(60, 4)
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and modes")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "search.json"


@pytest.fixture
def fit_counting(monkeypatch):
    """A function that fits a selector, and returns the size of each batch that was scored.

    It raises KeyboardInterrupt in place of the batch with index `interrupt_at`.
    """
    batch_sizes, limit = [], [None]

    def patch_engine(engine_type):
        score = engine_type.score

        def score_and_count(engine, batch):
            if len(batch_sizes) == limit[0]:
                raise KeyboardInterrupt
            batch_sizes.append(len(batch.moves))
            return score(engine, batch)

        monkeypatch.setattr(engine_type, "score", score_and_count)

    def fit_selector(selector, X, y, interrupt_at=None):
        batch_sizes.clear()
        limit[0] = interrupt_at
        try:
            selector.fit(X, y)
        finally:
            limit[0] = None
        return list(batch_sizes)

    patch_engine(RefitEngine)
    patch_engine(FallbackEngine)
    return fit_selector


def score_randomly(subset, first_row):
    return np.random.default_rng([2, *subset]).random() + first_row


def read_searches(path):
    return list(json.loads(path.read_text())["searches"].values())


SEARCHES = {
    "floating forward": partial(SequentialFeatureSelector, floating=True),
    "floating backward": partial(SequentialFeatureSelector, floating=True, direction="backward"),
    "beam": partial(SequentialFeatureSelector, beam_width=2),
    "exhaustive": ExhaustiveFeatureSelector,
}


def create_selector(name, path=None, **options):
    options = {"cv": 2, "n_features_to_select": "best", "checkpoint": path, **options}
    return SEARCHES[name](LookupRegressor(score_randomly), **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in SEARCHES), ("beam", {"n_features_to_select": "auto", "tol": 0.0})],
)
def test_a_search_resumes_after_any_interruption(
    tmp_path, fit_counting, monkeypatch, name, options
):
    monkeypatch.setattr(tuning, "ITERATIVE_BATCH_SIZE", 8)
    data, expected = make_indexed_table(6), create_selector(name, **options)
    batch_sizes = fit_counting(expected, *data)
    for index in range(1, len(batch_sizes)):
        selector = create_selector(name, tmp_path / f"{index}.json", **options)
        with pytest.raises(KeyboardInterrupt):
            fit_counting(selector, *data, interrupt_at=index)
        assert sum(fit_counting(selector, *data)) < sum(batch_sizes) or index < 2
        assert_same_search(selector, expected)
    assert fit_counting(selector, *data) == [1]  # only the last step is verified
    assert_same_search(selector, expected)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json"}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_continues_to_a_further_size(path, fit_counting, name):
    data = make_indexed_table(7)
    for index, size in enumerate((5, 2, 4, 2) if "backward" in name else (2, 5, 3, 5)):
        actual = create_selector(name, path, n_features_to_select=size)
        expected = create_selector(name, n_features_to_select=size)
        n_scored, n_expected = sum(fit_counting(actual, *data)), sum(fit_counting(expected, *data))
        assert_same_search(actual, expected)
        assert actual.best_index_ == expected.best_index_
        assert (n_scored == n_expected, n_scored < n_expected, n_scored == 1)[min(index, 2)]
    assert len(read_searches(path)) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_unseeded_splitter_and_estimator_resume(path, fit_counting):
    selector = SequentialFeatureSelector(
        SGDRegressor(max_iter=2), cv=KFold(2, shuffle=True), checkpoint=path
    )
    with pytest.raises(KeyboardInterrupt):
        fit_counting(selector, X, Y, interrupt_at=1)
    assert fit_counting(selector, X, Y) == [1, 3]
    assert selector.cv.random_state is selector.estimator.random_state is None


def test_a_scorer_with_randomness_of_its_own_resumes(path, fit_counting):
    selector = SequentialFeatureSelector(
        Ridge(), scoring=lambda model, X, y: np.random.default_rng().random(), checkpoint=path
    )
    expected = clone(selector).fit(X, Y)
    assert fit_counting(selector, X, Y) == [1, 1]
    assert_same_search(selector, expected)


KILLED_SEARCH = """
import os, signal, sys
from scipy.stats import loguniform
from sklearn.linear_model import Ridge
from gpudr import SequentialFeatureSelector
from selecting import make_regression_table
def score_model(model, X, y, prior=loguniform(1, 2), names=frozenset("abc")):
    if X.shape[1] == 3 and sys.argv[2] == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    assert X.shape[1] > 1 or sys.argv[2] == "kill"
    return model.score(X, y)
selector = SequentialFeatureSelector(Ridge(), scoring=score_model, checkpoint=sys.argv[1])
print(selector.fit(*make_regression_table()).subsets_)
"""


@requires_posix
def test_a_search_resumes_in_a_new_process_after_a_kill(path):
    command = [sys.executable, "-c", KILLED_SEARCH, path]
    assert subprocess.run([*command, "kill"], cwd=TESTS).returncode == -signal.SIGKILL
    output = subprocess.check_output([*command, "resume"], cwd=TESTS, text=True)
    assert output.strip() == str(
        SequentialFeatureSelector(Ridge()).fit(*make_regression_table()).subsets_
    )


def test_backend_and_n_jobs_do_not_identify_a_search(xp, path, fit_counting):
    expected = SequentialFeatureSelector(Ridge(), checkpoint=path).fit(X, Y)
    selector = SequentialFeatureSelector(Ridge(), checkpoint=path, n_jobs=2)
    assert fit_counting(selector, as_array(xp, X), Y) == [1]
    assert selector.scores_ == expected.scores_


def test_a_scipy_distribution_among_the_parameters_resumes(path, fit_counting):
    for seed in range(2):
        distribution = scipy.stats.loguniform(1, 10)
        distribution.random_state = seed  # as in another process
        model = RandomizedSearchCV(Ridge(), {"alpha": distribution}, n_iter=1, cv=2)
        selector = SequentialFeatureSelector(model, n_features_to_select=1, cv=2, checkpoint=path)
        assert fit_counting(selector, X, Y) == [(4, 1)[seed]]


def test_other_searches_share_the_file(path):
    SequentialFeatureSelector(Ridge(), checkpoint=path).fit(X, Y)
    [first], perturbed = read_searches(path), X.copy()
    perturbed[10, 3] += 1e-9
    cases = (
        ({}, (perturbed, Y), {}),
        ({}, (pd.DataFrame(X), Y), {}),
        ({}, (X, Y + 1), {}),
        ({}, (X, Y), {"sample_weight": np.arange(60)}),
        ({"estimator": Ridge(2.0)}, (X, Y), {}),
        ({"cv": 4}, (X, Y), {}),
        ({"scoring": "neg_mean_absolute_error"}, (X, Y), {}),
        ({"floating": True}, (X, Y), {}),
        ({"beam_width": 2}, (X, Y), {}),
        ({"fixed_features": [0]}, (X, Y), {}),
    )
    for options, data, params in cases:
        selector = SequentialFeatureSelector(**{"estimator": Ridge(), **options})
        actual = clone(selector).set_params(checkpoint=path).fit(*data, **params)
        assert_same_search(actual, selector.fit(*data, **params))
    assert read_searches(path)[0] == first
    assert len(read_searches(path)) == 1 + len(cases)


class Bonus:
    def __init__(self, column):
        self.column = column

    def score_subset(self, subset, first_row):
        return {(0,): 1, (self.column,): 2}.get(subset, 0)


def create_with_global(column):
    return eval("lambda subset, row: (subset == (0,)) + 2 * (subset == (c,))", {"c": column})


def create_with_module_attribute(column):
    package = ModuleType("project")
    package.config = ModuleType("project.config")
    package.config.column = column
    return lambda subset, row: (subset == (0,)) + 2 * (subset == (package.config.column,))


@pytest.mark.parametrize(
    "create_rule",
    [
        lambda column: eval(f"lambda s, row: (s == (0,)) + 2 * (s == ({column},))"),
        lambda column: lambda subset, row: Bonus(column).score_subset(subset, row),
        lambda column: Bonus(column).score_subset,
        lambda column: partial(Bonus.score_subset, Bonus(column)),
        create_with_global,
        create_with_module_attribute,
    ],
    ids=["lambda", "closure", "bound method", "partial", "global", "module attribute"],
)
def test_another_callable_is_another_search_even_if_the_stored_step_scores_the_same(
    path, create_rule
):
    for column, expected in ((9, 0), (2, 2)):
        selector = SequentialFeatureSelector(
            LookupRegressor(create_rule(column)), cv=2, checkpoint=path
        )
        assert selector.fit(*make_indexed_table(3)).subsets_ == [(expected,)]


def compute_weighted_error(y_true, y_pred, weights):
    return weights.sum() * np.abs(y_true - y_pred).mean()


def create_estimator_class(score):
    class Constant(Ridge):
        def score(self, X, y):
            return score

    return Constant()


class LaggedRidge(Ridge):
    def __init__(self, memory=0):
        self.memory = memory


@pytest.mark.parametrize(
    "create_value",
    [
        lambda i: make_pipeline(FunctionTransformer((lambda X: X, lambda X: -X)[i]), Ridge()),
        lambda i: make_pipeline(FunctionTransformer((np.sin, np.cos)[i]), Ridge()),
        lambda i: make_scorer(compute_weighted_error, weights=np.arange(5000) == 2500 + i),
        lambda i: scipy.stats.uniform(0, 1 + i),
        lambda i: Ridge().fit(X, Y + i).predict,
        lambda i: {"a": i}.get,
        lambda i: pd.Series([1, 2], index=["ab"[i], "ba"[i]]),
        create_estimator_class,
        LaggedRidge,
    ],
)
def test_the_fingerprint_depends_on_content_alone(create_value):
    first, again, other = (compute_fingerprint(create_value(index)) for index in (0, 0, 1))
    assert first == again != other


def test_a_scorer_that_counts_its_calls_resumes(path, fit_counting):
    calls = []

    def score_model(model, X, y):
        calls.append(X.shape)
        return model.score(X, y)

    selector = SequentialFeatureSelector(Ridge(), scoring=score_model, checkpoint=path)
    with pytest.raises(KeyboardInterrupt):
        fit_counting(selector, X, Y, interrupt_at=1)
    assert fit_counting(selector, X, Y) == [1, 3]


def test_rescoring_detects_what_no_fingerprint_covers(path, monkeypatch):
    def score_subset(subset, first_row):
        return float(subset == (int(os.environ["BEST_COLUMN"]),))

    selector = SequentialFeatureSelector(LookupRegressor(score_subset), cv=2, checkpoint=path)
    monkeypatch.setenv("BEST_COLUMN", "1")
    selector.fit(*make_indexed_table(3))
    monkeypatch.setenv("BEST_COLUMN", "2")
    with pytest.warns(UserWarning, match=r"no longer reaches the scores stored in .*search\.json"):
        assert selector.fit(*make_indexed_table(3)).subsets_ == [(2,)]
    monkeypatch.setenv("BEST_COLUMN", "1")
    assert selector.fit(*make_indexed_table(3)).subsets_ == [(1,)]
    assert len(read_searches(path)) == 2


def test_a_memory_error_stops_the_search_and_stores_nothing_wrong(path, monkeypatch):
    def score_subset(subset, first_row):
        if subset == (1, 2) and "LOW_MEMORY" in os.environ:
            raise MemoryError
        return sum(subset)

    selector = SequentialFeatureSelector(
        LookupRegressor(score_subset), n_features_to_select=2, cv=2, checkpoint=path
    )
    monkeypatch.setenv("LOW_MEMORY", "1")
    with pytest.raises(MemoryError):
        selector.fit(*make_indexed_table(3))
    monkeypatch.delenv("LOW_MEMORY")
    assert selector.fit(*make_indexed_table(3)).subsets_ == [(2,), (1, 2)]


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_checkpoint_inside_cross_validation(path, n_jobs):
    def create_pipeline(checkpoint):
        return make_pipeline(SequentialFeatureSelector(Ridge(), checkpoint=checkpoint), Ridge())

    actual = cross_val_score(create_pipeline(path), X, Y, n_jobs=n_jobs)
    assert_equal(actual, cross_val_score(create_pipeline(None), X, Y))
    assert [len(search["steps"]) for search in read_searches(path)] == [2] * 5

    grid = {"sequentialfeatureselector__n_features_to_select": [1, 3, 2]}
    actual, expected = (
        GridSearchCV(create_pipeline(checkpoint), grid, n_jobs=n_jobs, refit=False).fit(X, Y)
        for checkpoint in (path, None)
    )
    assert_equal(actual.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert [len(search["steps"]) for search in read_searches(path)] == [3] * 5
    assert list(path.parent.iterdir()) == [path]


def test_deferred_steps_are_saved_on_an_interrupt(path, fit_counting, monkeypatch):
    monkeypatch.setattr("gpudr._selection.checkpoint.file.CHECKPOINT_BYTES_PER_SECOND", 1e-3)
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select=3, checkpoint=path)
    with pytest.raises(KeyboardInterrupt):
        fit_counting(selector, X, Y, interrupt_at=2)
    assert fit_counting(selector, X, Y) == [1, 2]


def test_concurrent_searches_lose_no_steps(path):
    def run_search(alpha):
        SequentialFeatureSelector(Ridge(alpha), n_features_to_select=4, checkpoint=path).fit(X, Y)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_search, range(1, 9)))
    assert [len(search["steps"]) for search in read_searches(path)] == [4] * 8


@pytest.mark.parametrize("cursor", [4, None])
def test_a_slower_run_of_the_same_search_does_not_overwrite_progress(path, cursor):
    fast, slow = CheckpointFile(path), CheckpointFile(path)
    step = Step((0,), 1, (0.5,), cursor=cursor)
    fast.save_record("key", SearchRecord({}, [], [step]))
    slow.save_record("key", SearchRecord({}, [], [step._replace(cursor=2)]))
    assert CheckpointFile(path).records["key"].steps == [step]


@requires_posix
def test_a_special_file_is_refused_and_unchanged(path):
    os.mkfifo(path)
    with pytest.raises(ValueError, match="not a regular file"):
        SequentialFeatureSelector(Ridge(), checkpoint=path).fit(X, Y)
    assert path.is_fifo()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("notes", "not a valid gpudr checkpoint"),
        ("[1]", "not a valid gpudr checkpoint"),
        (json.dumps({"gpudr_checkpoint": 99}), "format 99.*Upgrade gpudr"),
    ],
)
def test_another_file_is_refused_and_unchanged(path, text, message):
    path.write_text(text)
    with pytest.raises(ValueError, match=message):
        SequentialFeatureSelector(Ridge(), checkpoint=path).fit(X, Y)
    assert path.read_text() == text


@pytest.mark.parametrize("name", ["floating forward", "beam", "exhaustive"])
@pytest.mark.parametrize(
    "damage_steps",
    [
        lambda steps: steps[0].update(subset=[-1]),
        lambda steps: steps[0].update(subset=[4]),
        lambda steps: steps[0].update(subset=[0.5]),
        lambda steps: steps[1].update(subset=[1, 1]),
        lambda steps: steps[1].update(size=1),
        lambda steps: steps[1].update(scores=[0.5]),
        lambda steps: steps[0].update(cursor=1),
        lambda steps: steps.pop(0),
        lambda steps: steps.pop(1),
        lambda steps: steps.reverse(),
    ],
)
def test_invalid_steps_are_refused_with_the_file_name(path, name, damage_steps):
    selector = create_selector(name, path).fit(*make_indexed_table(4))
    document = json.loads(path.read_text())
    damage_steps(next(iter(document["searches"].values()))["steps"])
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"search\.json is not a valid gpudr checkpoint"):
        selector.fit(*make_indexed_table(4))


@requires_posix
def test_a_symlink_and_the_mode_are_kept(path):
    target = path.with_name("target.json")
    target.touch(0o600)
    path.symlink_to(target)
    SequentialFeatureSelector(Ridge(), checkpoint=path).fit(X, Y)
    assert path.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert len(read_searches(target)) == 1


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_previous_step_and_no_other_file(path, monkeypatch, error):
    def fail_after_first_step(descriptor):
        if path.exists() and any(search["steps"] for search in read_searches(path)):
            raise error

    monkeypatch.setattr("os.fsync", fail_after_first_step)
    with pytest.raises(error):
        SequentialFeatureSelector(Ridge(), checkpoint=path).fit(X, Y)
    assert len(read_searches(path)[0]["steps"]) == 1
    assert list(path.parent.iterdir()) == [path]


def load_format_1_search(path):
    """Copy the stored format 1 checkpoint to `path`. Return its selector and data."""
    shutil.copy(TESTS / "stored" / "format-1" / "checkpoint.json", path)
    y = np.arange(60) % 3
    table = np.arange(1, 361).reshape(60, 6) ** 3 % 101 + np.outer(y, [40, 0, 25, 0, 9, 0])
    options = {"direction": "backward", "floating": True, "scoring": "neg_log_loss", "cv": 3}
    selector = SequentialFeatureSelector(LDA(), n_features_to_select="best", **options)
    return selector, pd.DataFrame(table, columns=list("abcdef"), dtype=float), y


def test_format_1_resumes_also_after_another_search_used_the_file(path, fit_counting):
    expected, frame, y = load_format_1_search(path)
    batch_sizes = fit_counting(expected, frame, y)
    SequentialFeatureSelector(Ridge(), checkpoint=path).fit(X, Y)
    selector = clone(expected).set_params(checkpoint=path)
    assert fit_counting(selector, frame, y)[:4] == [1, 1, 1, batch_sizes[3]]
    assert_same_search(selector, expected)
    assert fit_counting(selector, frame, y) == [1]
    assert len(read_searches(path)) == 2


@pytest.mark.parametrize("index", [0, 2])
def test_format_1_scores_that_are_no_longer_reached_are_not_used(path, index):
    expected, frame, y = load_format_1_search(path)
    document = json.loads(path.read_text())
    document["steps"][index]["scores"] = [-0.01] * 3
    path.write_text(json.dumps(document))
    with pytest.warns(UserWarning, match="no longer reaches"):
        actual = clone(expected).set_params(checkpoint=path).fit(frame, y)
    assert_same_search(actual, expected.fit(frame, y))


def write_format_1_refit_search(path, search_hash):
    """Write what 0.1.0 stored for an unseeded `SGDRegressor`. Return the selector and its data."""
    steps = [
        {"subset": [1], "size": 1, "moved": [1], "added": True, "scores": [-0.87, -2.37]},
        {"subset": [1, 2], "size": 2, "moved": [2], "added": True, "scores": [-0.82, -2.28]},
    ]
    document = {"gpudr_checkpoint": 1, "search": search_hash, "seed": 3096181232, "steps": steps}
    path.write_text(json.dumps(document | {"finished": True}))
    table = np.arange(1, 81).reshape(20, 4) ** 3 % 101 / 128
    selector = SequentialFeatureSelector(SGDRegressor(max_iter=2), cv=2, checkpoint=path)
    return selector, table, table[:, 1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_format_1_refits_resume_although_the_random_stream_differs(path, fit_counting):
    search_hash = "2b2b4f8f4944e25d8446361f93dce48acfaf4e0ee35d9c56a1a2f4197ef07a6a"
    selector, table, y = write_format_1_refit_search(path, search_hash)
    for _ in range(2):
        assert set(fit_counting(selector, table, y)) == {1}
        assert selector.scores_ == pytest.approx([-1.62, -1.55])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_format_1_refits_of_another_lambda_are_not_used(path):
    search_hash = "02ff8b6fba89ad62817dfb04058480d46c14ea88d6d2178e72d9d59bfbdad607"
    selector, table, y = write_format_1_refit_search(path, search_hash)
    selector.scoring = eval("lambda model, X, y: 1.0", {"__name__": "__main__"})
    with pytest.warns(UserWarning, match="no longer reaches"):
        assert selector.fit(table, y).scores_ == [1.0, 1.0]
