"""The search: reference paths, stopping rules, ties, floating steps, groups and failures."""

import itertools
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import feature_selection
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from backends import as_array, is_on_backend
from gpudr import SBS, SequentialFeatureSelector
from selecting import LookupRegressor, make_indexed_table, make_regression_table
from support import assert_close, assert_equal


def fit_by_rule(rule, n_features, **options):
    """Fit a selector whose scores are `rule(subset, fold)`."""
    return SequentialFeatureSelector(LookupRegressor(rule), cv=4, **options).fit(
        *make_indexed_table(n_features)
    )


def create_random_rule(seed):
    return lambda subset, fold: np.random.default_rng([seed, *subset]).random()


@pytest.mark.parametrize("engine", ["neighbors", "refit"])
def test_sbs_on_raw_wine(xp, engine):
    X, y = load_wine(return_X_y=True)
    sbs = SBS(KNeighborsClassifier(3), k_features=5, engine=engine).fit(
        as_array(xp, X), as_array(xp, y)
    )
    assert sbs.history_["moved"] == [None, *(f"x{j}" for j in (12, 4, 5, 10, 7, 2, 11, 1))]
    assert sbs.subsets_[0] == tuple(range(13))
    assert sbs.indices_ == (0, 3, 6, 8, 9)
    assert sbs.k_score_ == sbs.scores_[-1] == 43 / 45
    assert sbs.engine_ == engine
    selected = sbs.transform(as_array(xp, X))
    assert is_on_backend(xp, selected)
    assert_equal(selected, X[:, sbs.indices_])


def test_sbs_on_standardized_wine(xp):
    X, y = load_wine(return_X_y=True)
    X, _, y, _ = train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)
    assert (0, 1, 11) in SBS(KNeighborsClassifier(5), 1).fit(as_array(xp, scale(X)), y).subsets_


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(
    "options",
    [{}, {"n_features_to_select": 2}, {"n_features_to_select": 0.6}, {"tol": 0.02}, {"tol": 0.0}],
)
def test_it_chooses_what_scikit_learn_does(direction, options):
    if direction == "backward" and "tol" in options:
        options = {"tol": -0.02 - options["tol"]}
    X, y = make_regression_table()
    actual = SequentialFeatureSelector(Ridge(), direction=direction, **options).fit(X, y)
    expected = feature_selection.SequentialFeatureSelector(
        Ridge(), direction=direction, **options
    ).fit(X, y)
    assert_equal(actual.support_, expected.support_)
    assert actual.n_features_to_select_ == expected.n_features_to_select_


def test_ties_drop_the_highest_column_in_sbs_and_move_the_lowest_otherwise():
    def score_nearly_equal(subset, fold):
        return 1 + 1e-14 * math.sin(sum(subset))

    sbs = SBS(LookupRegressor(score_nearly_equal), 2).fit(*make_indexed_table(4))
    assert sbs.indices_ == (0, 1)
    assert fit_by_rule(score_nearly_equal, 4).subsets_[-1] == (0, 1)
    assert fit_by_rule(score_nearly_equal, 4, direction="backward").subsets_[-1] == (2, 3)
    assert (
        fit_by_rule(score_nearly_equal, 4, n_features_to_select="best").n_features_to_select_ == 1
    )


def test_backward_tol_compares_the_first_removal_with_all_features():
    selector = fit_by_rule(lambda subset, fold: len(subset) / 4, 4, direction="backward", tol=-0.01)
    assert selector.support_.all()


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize(("criterion", "size"), [("one_se", 3), ("best", 5)])
def test_best_and_one_standard_error(direction, criterion, size):
    def score_subset(subset, fold):
        return 0.9 - 0.009 * (5 - len(subset)) + 0.04 * (-1) ** fold

    selector = fit_by_rule(score_subset, 5, direction=direction, n_features_to_select=criterion)
    assert selector.n_features_to_select_ == size == selector.history_["size"][selector.best_index_]
    assert len(selector.subsets_) == 5
    assert_close(selector.history_["std_err"], np.full(5, 0.04 / math.sqrt(3)))


def test_a_small_fraction_keeps_one_feature():
    assert (
        fit_by_rule(create_random_rule(0), 6, n_features_to_select=0.1).n_features_to_select_ == 1
    )


def run_reference_floating(score, n_features, size, forward):
    """Return the best subset of `size` that Pudil's floating search visits."""
    all_columns = frozenset(range(n_features))
    start = current = frozenset() if forward else all_columns
    best = {len(current): current}
    while len(current) != size:
        moved = max(all_columns - (current ^ start), key=lambda j: score(current ^ {j}))
        current ^= {moved}
        best[len(current)] = max(best.get(len(current), current), current, key=score)
        while len(current ^ start) > 2:
            back = max((current ^ {j} for j in (current ^ start) - {moved}), key=score)
            if score(back) <= max(score(current), score(best[len(back)])):
                break
            best[len(back)] = current = back
    return tuple(sorted(best[size]))


@pytest.mark.parametrize(("direction", "size"), [("forward", 6), ("backward", 2)])
def test_floating_matches_the_reference_and_scores_no_subset_twice(direction, size):
    n_floated = 0
    for seed in range(6):
        rule, calls = create_random_rule(seed), []

        def record_call(subset, fold, rule=rule, calls=calls):
            calls.append((subset, fold))
            return rule(subset, fold)

        selector = fit_by_rule(
            record_call, 8, direction=direction, floating=True, n_features_to_select=size
        )
        expected = run_reference_floating(
            lambda current, rule=rule: rule(sorted(current), 0), 8, size, direction == "forward"
        )
        assert tuple(selector.get_support(indices=True)) == expected
        assert len(calls) == len(set(calls))
        n_floated += len(set(selector.history_["added"])) == 2
    assert n_floated


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_groups_move_together_and_fixed_features_stay(direction):
    X, y = make_regression_table()
    frame = pd.DataFrame(X, columns=list("abcdefg"))
    options = {"feature_groups": [["g", "b"], [2, "d"]], "fixed_features": ["c"], "floating": True}
    selector = SequentialFeatureSelector(
        Ridge(), n_features_to_select="best", direction=direction, **options
    )
    history = pd.DataFrame(selector.fit(frame, y).history_)
    assert all(
        {2, 3} <= set(subset) and (1 in subset) == (6 in subset) for subset in selector.subsets_
    )
    assert sorted(set(history["size"])) == [1, 2, 3, 4, 5]
    assert ("b", "g") in list(history["moved"])
    assert history["features"][selector.best_index_] == tuple(selector.get_feature_names_out())
    assert_close(history.filter(like="split").mean(axis=1), selector.scores_)


@pytest.mark.parametrize(
    ("fail", "cause"), [(lambda: math.nan, "score was NaN"), (lambda: 1 / 0, "division by zero")]
)
def test_a_failing_candidate_never_wins(fail, cause):
    def score_subset(subset, fold):
        return fail() if 0 in subset and fold == 2 else -sum(subset)

    for direction in ("forward", "backward"):
        with pytest.warns(FitFailedWarning, match=cause) as caught:
            selector = fit_by_rule(score_subset, 4, direction=direction)
        assert selector.subsets_[-1] == (1, 2)
        assert len(caught) == 1
    for options in ({}, {"direction": "backward", "n_features_to_select": 3}):
        with pytest.raises(ValueError, match=f"Every candidate failed.*{cause}"):
            fit_by_rule(lambda subset, fold: fail(), 3, **options)


def test_every_candidate_is_tried():
    rule = create_random_rule(1)
    selector = fit_by_rule(rule, 5, n_features_to_select=4, direction="backward")
    assert selector.subsets_[-1] == max(
        itertools.combinations(range(5), 4), key=lambda s: rule(s, 0)
    )


def test_progress_shows_engine_score_and_remaining_time(capsys):
    selector = SequentialFeatureSelector(Ridge(), verbose=1).fit(*make_regression_table())
    output = capsys.readouterr().err
    assert all(
        part in output
        for part in ("linear engine", "18/18", "<00:00", f"score {selector.scores_[-1]:.4g}")
    )
    SequentialFeatureSelector(Ridge()).fit(*make_regression_table())
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("fraction", "n_features", "expected"),
    [(0.29, 100, 29), (np.float32(0.29), 100, 29), (0.289, 100, 28), (1 / 3, 3, 1), (1.0, 7, 7)],
)
def test_a_fraction_is_rounded_down_exactly(fraction, n_features, expected):
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select=fraction, cv=2)
    assert selector.fit(*make_regression_table(240, n_features)).n_features_to_select_ == expected


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("criterion", ["best", "one_se", "auto"])
@pytest.mark.parametrize(("peak", "expected"), [(1, 3), (4, 4), (8, 5)])
def test_bounds_limit_the_size_and_stop_the_search(direction, criterion, peak, expected):
    selector = fit_by_rule(
        lambda subset, fold: -abs(len(subset) - peak),
        8,
        direction=direction,
        n_features_to_select=criterion,
        tol=0.0,
        min_features=3,
        max_features=5,
    )
    assert selector.n_features_to_select_ == expected
    last_size = 5 if direction == "forward" else 3
    assert selector.history_["size"][-1] == (expected if criterion == "auto" else last_size)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"max_features": 2}, 2), ({"min_features": 5}, 5), ({"max_features": 99}, 3)],
)
def test_bounds_clip_the_default_of_half(options, expected):
    assert fit_by_rule(create_random_rule(0), 6, **options).n_features_to_select_ == expected


def test_select_size_equals_a_new_search_and_leaves_the_original():
    X, y = make_regression_table()
    for selector in (
        SequentialFeatureSelector(Ridge(), n_features_to_select="best", min_features=4),
        SBS(Ridge(), 1),
    ):
        support, parameters = selector.fit(X, y).support_, selector.get_params()
        resized = selector.select_size(3)
        assert resized.n_features_to_select_ == 3
        assert_equal(resized.transform(X), clone(resized).fit_transform(X, y))
        assert_equal(selector.support_, support)
        assert selector.get_params() == parameters
        with pytest.raises(ValueError, match=r"from 1 to 7\. Got 8"):
            selector.select_size(8)
    assert resized.indices_ == tuple(resized.get_support(indices=True))


def test_select_size_takes_the_best_subset_that_a_floating_search_visited():
    selector = fit_by_rule(create_random_rule(0), 8, floating=True, n_features_to_select=7)
    history = pd.DataFrame(selector.history_)
    assert history["size"].duplicated().any()
    for size, best in history.groupby("size")["mean_score"].max().items():
        assert selector.scores_[selector.select_size(size).best_index_] == best


@pytest.mark.parametrize("engine", ["linear", "refit"])
def test_cv_0_fits_and_scores_on_all_rows(engine):
    X, y = make_regression_table()
    selector = SequentialFeatureSelector(LinearRegression(), cv=0, engine=engine).fit(X, y)
    expected = [LinearRegression().fit(X[:, s], y).score(X[:, s], y) for s in selector.subsets_]
    assert_close(selector.history_["split0_score"], expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["sbs", "selector"])
def test_a_format_1_pickle_has_the_newer_parameters_and_methods(name):
    path = Path(__file__).parents[1] / "stored" / "format-1" / f"{name}.pickle"
    selector = pickle.loads(path.read_bytes())
    assert clone(selector).get_params().keys() == selector.get_params().keys()
    assert selector.select_size(4).support_.sum() == 4
