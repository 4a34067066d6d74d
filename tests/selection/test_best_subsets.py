"""Exhaustive and beam searches against plain enumeration."""

import math
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from backends import as_array
from gpudr import ExhaustiveFeatureSelector, SequentialFeatureSelector
from gpudr._selection.search import tuning
from selecting import (
    LookupRegressor,
    assert_same_search,
    make_classification_table,
    make_indexed_table,
    make_regression_table,
)
from support import assert_equal

GROUPED = {"feature_groups": [[0, 5], [2, 3]], "fixed_features": [1]}


def score_randomly(subset, fold=0):
    return np.random.default_rng([3, *subset]).random()


def score_with_ties(subset, fold=0):
    return round(3 * score_randomly(subset))


def fit_selector(selector_type, rule, n_features=6, **options):
    return selector_type(LookupRegressor(rule), cv=2, **options).fit(
        *make_indexed_table(n_features)
    )


@pytest.mark.parametrize("batch_size", [4, 256])
@pytest.mark.parametrize("rule", [score_randomly, score_with_ties])
def test_every_size_has_its_first_best_subset(rule, batch_size, monkeypatch):
    monkeypatch.setattr(tuning, "ITERATIVE_BATCH_SIZE", batch_size)
    selector = fit_selector(ExhaustiveFeatureSelector, rule)
    expected = [max(combinations(range(6), size), key=rule) for size in range(1, 7)]
    assert selector.subsets_ == expected
    assert selector.scores_ == list(map(rule, expected))
    assert tuple(selector.get_support(indices=True)) == max(expected, key=rule)


def test_groups_count_as_one_and_fixed_features_stay():
    selector = fit_selector(ExhaustiveFeatureSelector, score_randomly, 7, **GROUPED)
    free = [(0, 5), (2, 3), (4,), (6,)]
    assert selector.subsets_ == [
        max((tuple(sorted(sum(c, (1,)))) for c in combinations(free, n)), key=score_randomly)
        for n in range(5)
    ]
    assert_equal(selector.history_["size"], [1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("options", "sizes", "selected"),
    [
        ({"n_features_to_select": 3}, [1, 2, 3], 3),
        ({"n_features_to_select": 0.5, "max_features": 4}, [1, 2, 3, 4], 3),
        ({"min_features": 2, "max_features": 4}, [2, 3, 4], 4),
        ({"min_features": 2, "n_features_to_select": "one_se"}, [2, 3, 4, 5, 6], 5),
    ],
)
def test_the_sizes_searched_and_selected(options, sizes, selected):
    selector = fit_selector(
        ExhaustiveFeatureSelector, lambda subset, row: len(subset) + 1.5 * row, **options
    )
    assert_equal(selector.history_["size"], sizes)
    assert selector.n_features_to_select_ == selected
    assert selector.select_size(sizes[0]).n_features_to_select_ == sizes[0]


@pytest.mark.parametrize("options", [{}, GROUPED], ids=["columns", "groups"])
@pytest.mark.parametrize(
    ("estimator", "scoring", "engine"),
    [
        (LinearRegression(), None, "linear"),
        (Ridge(5.0), "neg_mean_absolute_error", "linear"),
        (LinearDiscriminantAnalysis(), None, "discriminant"),
        (GaussianNB(), "neg_log_loss", "naive_bayes"),
        (KNeighborsClassifier(), None, "neighbors"),
        (LogisticRegression(tol=1e-8), "neg_log_loss", "logistic"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_engine_finds_the_subsets_of_refit(xp, estimator, scoring, engine, options):
    n_features = 6 if options else 4
    X, y = (
        make_regression_table(90, n_features)
        if engine == "linear"
        else make_classification_table(3, 90, n_features)
    )
    options = {"scoring": scoring, "cv": 2, **options}
    actual = ExhaustiveFeatureSelector(estimator, **options).fit(as_array(xp, X), y)
    expected = ExhaustiveFeatureSelector(estimator, engine="refit", **options).fit(X, y)
    assert actual.engine_ == engine
    assert_same_search(actual, expected, 1e-3 if engine == "logistic" else 1e-9)


@pytest.mark.parametrize(
    ("n_features", "count", "remedy"),
    [(40, "1,099,511,627,775", "max_features=9 "), (5000, r"1\.41e\+1505", "max_features=2 ")],
)
def test_a_search_that_cannot_finish_is_refused(n_features, count, remedy):
    X = np.random.default_rng(0).normal(size=(20, n_features))
    with pytest.raises(ValueError, match=f"{count} subsets.*{remedy}.*beam_width"):
        ExhaustiveFeatureSelector(Ridge()).fit(X, X[:, 0])


def test_failed_subsets_never_win():
    def score_subset(subset, fold):
        return math.nan if 0 in subset else -sum(subset)

    with pytest.warns(FitFailedWarning):
        selector = fit_selector(ExhaustiveFeatureSelector, score_subset, 3)
    assert selector.subsets_ == [(1,), (1, 2), (0, 1, 2)]
    assert selector.best_index_ == 0
    with pytest.raises(ValueError, match="a size that the search scored"):
        selector.select_size(3)
    for rule, size in ((score_subset, 3), (lambda subset, fold: math.nan, "best")):
        with pytest.raises(ValueError, match="Every candidate failed"):
            fit_selector(ExhaustiveFeatureSelector, rule, 3, n_features_to_select=size)


def test_select_size_explains_a_size_that_the_search_skipped():
    selector = fit_selector(ExhaustiveFeatureSelector, score_randomly, 3)
    selector.history_["size"][-1] = 4  # as if branch and bound had omitted size 3
    with pytest.raises(ValueError, match=r"skipped n_features=3.*n_features_to_select=3"):
        selector.select_size(3)


def test_progress_counts_subsets_and_the_result_pickles(capsys):
    X, y = make_regression_table()
    frame = pd.DataFrame(X, columns=list("abcdefg"))
    selector = ExhaustiveFeatureSelector(Ridge(), verbose=1).fit(frame, y)
    assert "127/127" in capsys.readouterr().err
    assert_equal(pickle.loads(pickle.dumps(selector)).transform(frame), X[:, selector.support_])


def run_reference_beam(rule, n_features, width, forward):
    """Return the best subset of each size that a beam search keeps, in search order."""
    beam = [()] if forward else [tuple(range(n_features))]
    path = [] if forward else list(beam)
    while len(path) < n_features:
        children = {
            tuple(sorted({*member} ^ {column}))
            for member in beam
            for column in range(n_features)
            if (column in member) != forward
        }
        beam = sorted(children, key=lambda subset: (-rule(subset), subset))[:width]
        path.append(beam[0])
    return path


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    ("rule", "width"), [(score_randomly, 1), (score_randomly, 3), (score_with_ties, 2)]
)
def test_beam_search_matches_the_reference(direction, rule, width):
    options = {"direction": direction, "beam_width": width, "n_features_to_select": "best"}
    selector = fit_selector(SequentialFeatureSelector, rule, 7, **options)
    assert selector.subsets_ == run_reference_beam(rule, 7, width, direction == "forward")


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("options", [{}, GROUPED], ids=["columns", "groups"])
def test_a_beam_that_holds_every_subset_is_exhaustive(direction, options):
    calls = []

    def record_call(subset, fold):
        calls.append((subset, fold))
        return score_with_ties(subset)

    options = {"n_features_to_select": "best", **options}
    beam = fit_selector(
        SequentialFeatureSelector, record_call, direction=direction, beam_width=20, **options
    )
    expected = fit_selector(ExhaustiveFeatureSelector, score_with_ties, **options)
    assert sorted(beam.subsets_) == sorted(expected.subsets_)
    assert_equal(beam.support_, expected.support_)
    assert len(calls) == len(set(calls))


def test_a_beam_stops_by_tol():
    selector = fit_selector(
        SequentialFeatureSelector, lambda subset, fold: min(len(subset), 2), beam_width=3, tol=0.5
    )
    assert selector.subsets_ == [(0,), (0, 1)]
