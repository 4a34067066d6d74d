"""LDA against published results, scikit-learn and exact arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from backends import as_array, is_on_backend
from gpudr import LDA
from gpudr._backend.device import to_host
from support import assert_close, assert_equal, make_sign_matrix
from tables import (
    assert_same_axes,
    assert_same_model,
    compute_exact_lda_eigenvalues,
    compute_gaussian_log_posteriors,
    make_labeled,
    subtract_class_means,
)

DTYPES = ("float32", "float64")
SHRINKAGES = (None, 0.3, "auto")
OUTPUTS = ("transform", "decision_function", "predict_proba", "predict_log_proba")
seeds = st.integers(0, 10_000)


def assert_finite_outputs(lda, X):
    for method in OUTPUTS:
        assert np.isfinite(to_host(getattr(lda, method)(X))).all()


def test_four_samples_are_classified_correctly(xp):
    X = as_array(xp, [[1, 2, 3, 4, 5], [2, 4, 6, 3, 3], [2, 4, 7, 6, 5], [4, 7, 13, 7, 3]])
    y = ["ONE", "TWO", "ONE", "TWO"]
    lda = LDA().fit(X, y)
    assert_close(lda.means_, [[1.5, 3, 5, 5, 5], [3, 5.5, 9.5, 5, 3]])
    assert lda.predict(X).tolist() == y
    assert_finite_outputs(lda, X)


def test_iris_gives_the_textbook_result(xp):
    X, y = load_iris(return_X_y=True)
    lda = LDA().fit(as_array(xp, X), y)
    assert_close(lda.explained_variance_ratio_, [0.9912, 0.0088], 0, 5e-5)
    assert_equal(np.flatnonzero(to_host(lda.predict(as_array(xp, X))) != y) + 1, [71, 84, 134])


def test_held_out_error_equals_that_of_the_gaussian_rule(xp):
    X, y = make_labeled(990, 10, 11)
    X_train, y_train, X_test, y_test = X[:528], y[:528], X[528:], y[528:]
    covariance = np.cov(subtract_class_means(X_train, y_train).T, ddof=0)
    expected = compute_gaussian_log_posteriors(X_train, y_train, covariance, X_test).argmax(axis=1)
    lda = LDA().fit(as_array(xp, X_train), y_train)
    assert lda.score(as_array(xp, X_test), y_test) == np.mean(expected == y_test) < 0.9


@pytest.mark.parametrize(
    ("n_features", "n_classes"),
    [(6, 2), (6, 4), (2, 5), (1, 2), (30, 20), (110, 3), (66, 80), (90, 70)],
)
@pytest.mark.parametrize("has_priors", [False, True])
def test_matches_the_svd_solver(xp, n_features, n_classes, has_priors):
    X, y = make_labeled(400, n_features, n_classes)
    priors = np.random.default_rng(0).dirichlet(np.full(n_classes, 5)) if has_priors else None
    lda = LDA(priors=priors).fit(as_array(xp, X), as_array(xp, y))
    reference = LinearDiscriminantAnalysis(priors=priors).fit(X, y)
    for name in ("priors_", "means_", "xbar_", "coef_", "intercept_", "explained_variance_ratio_"):
        assert is_on_backend(xp, getattr(lda, name))
        assert_close(getattr(lda, name), getattr(reference, name), atol=1e-10)
    assert_same_axes(lda.scalings_, reference.scalings_)
    assert_same_axes(lda.transform(as_array(xp, X)), reference.transform(X))
    for method in (*OUTPUTS[1:], "predict"):
        result = getattr(lda, method)(as_array(xp, X))
        assert is_on_backend(xp, result)
        assert_close(result, getattr(reference, method)(X), atol=1e-9)
    weights = np.arange(400)
    assert_close(
        lda.score(as_array(xp, X), as_array(xp, y), as_array(xp, weights)),
        reference.score(X, y, weights),
    )
    scalings = to_host(lda.scalings_)
    assert_equal(scalings.max(axis=0), abs(scalings).max(axis=0))


@pytest.mark.parametrize("shape", [(60, 5), (10, 30)])
def test_scatter_matrices_match_their_definitions(xp, shape):
    X, y = make_labeled(*shape)
    lda, within = LDA(store_covariance=True).fit(as_array(xp, X), y), subtract_class_means(X, y)
    between = X - within - X.mean(axis=0)
    assert_close(lda.within_scatter_, within.T @ within)
    assert_close(lda.between_scatter_, between.T @ between)
    assert is_on_backend(xp, lda.within_scatter_)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("float64", 1e-6)])
@pytest.mark.parametrize("separation", [1, 1e-2, 1e-4])
def test_eigenvalues_match_exact_arithmetic(xp, dtype, tolerance, separation):
    X, y = make_labeled(150, 5, 4)
    X[:, 1] = X[:, 0] + separation * X[:, 1]
    X = (X * np.geomspace(1e-4, 1e4, 5)).astype(dtype)
    assert_close(
        LDA().fit(as_array(xp, X), y).eigenvalues_,
        compute_exact_lda_eigenvalues(X, y)[:3],
        tolerance,
    )


def test_n_components_limits_only_the_projection(xp):
    X, y = load_wine(return_X_y=True)
    truncated, full = LDA(1).fit(as_array(xp, X), y), LDA().fit(X, y)
    assert_close(truncated.transform(as_array(xp, X)), full.transform(X)[:, :1])
    assert_close(truncated.predict_proba(as_array(xp, X)), full.predict_proba(X))
    assert truncated.get_feature_names_out().tolist() == ["lda0"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_noise_features", [0, 3, 80])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("shrinkage", [None, "auto"])
def test_a_feature_equal_to_the_label_is_used(xp, dtype, n_noise_features, n_classes, shrinkage):
    rng, y = np.random.default_rng(0), np.arange(60) % n_classes
    X, X_test = (
        as_array(xp, np.c_[y, rng.standard_normal((60, n_noise_features))], dtype) for _ in range(2)
    )
    lda = LDA(shrinkage=shrinkage).fit(X, y)
    assert lda.score(X, y) == 1
    assert lda.score(X_test, y) == 1
    assert_finite_outputs(lda, X_test)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_difference_of_features_equal_to_the_label_is_used(xp, dtype):
    X, y = make_labeled(90, 4)
    X = as_array(xp, np.c_[X, X[:, 0] + y], dtype)
    assert LDA().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_constant_feature_does_not_change_the_posterior(xp, dtype):
    y = np.repeat([0, 1], [10, 30])
    X = np.c_[2 * y - 1 + make_sign_matrix(40, 1)[:, 0], np.full(40, 0.1)]
    lda = LDA().fit(as_array(xp, X, dtype), y)
    assert_close(lda.predict_proba(as_array(xp, [[0, 0.1]], dtype)), [[0.25, 0.75]], 1e-6)


def test_log_probabilities_do_not_underflow(xp):
    lda = LDA().fit(as_array(xp, [[-2.0], [0.0], [0.0], [2.0]]), [0, 0, 1, 1])
    assert_close(lda.predict_log_proba(as_array(xp, [[20.0], [1000.0]])), [[-40, 0], [-2000, 0]])
    assert_close(
        lda.predict_proba(as_array(xp, [[20.0], [-1000.0]])), [[np.exp(-40), 1], [1, 0]], atol=0
    )


def test_collinear_means_keep_the_output_width(xp):
    y = np.arange(24) // 8
    X = as_array(xp, make_sign_matrix(24, 3) + y[:, None])
    lda = LDA(2).fit(X, y)
    assert lda.transform(X).shape[1] == len(lda.get_feature_names_out()) == 2
    assert_close(lda.explained_variance_ratio_, [1, 0])


@pytest.mark.parametrize("constant", [False, True])
def test_identical_classes_get_their_priors(xp, constant):
    X, y = as_array(xp, make_sign_matrix(16, 2) * (not constant) + 3), np.arange(16) >= 4
    lda = LDA().fit(X, y)
    assert_close(lda.predict_proba(X), np.tile([0.25, 0.75], (16, 1)))
    assert_equal(lda.transform(X), np.zeros((16, 1)))


@pytest.mark.parametrize("shrinkage", SHRINKAGES)
@pytest.mark.parametrize("priors", [None, [0.7, 0.2, 0.1], [0.5, 0, 0.5]])
def test_the_ratios_sum_to_one(xp, shrinkage, priors):
    X, y = load_wine(return_X_y=True)
    lda = LDA(shrinkage=shrinkage, priors=priors).fit(as_array(xp, X), y)
    assert_close(to_host(lda.explained_variance_ratio_).sum(), 1)


@pytest.mark.parametrize("priors", [[0, 1], [1, 0], [0.5, 0, 0.5]])
def test_a_class_with_no_prior_is_never_predicted(xp, priors):
    X, y = make_labeled(60, 3, len(priors))
    lda, excluded = LDA(priors=priors).fit(as_array(xp, X), y), priors.index(0)
    assert excluded not in to_host(lda.predict(as_array(xp, X)))
    assert_equal(to_host(lda.predict_proba(as_array(xp, X)))[:, excluded], np.zeros(60))
    assert_close(np.exp(to_host(lda.predict_log_proba(as_array(xp, X)))).sum(axis=1), np.ones(60))


@pytest.mark.parametrize("dtype", DTYPES)
def test_constant_and_duplicate_features_have_no_effect(xp, dtype):
    X, y = load_digits(return_X_y=True)
    expected = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    for data in (as_array(xp, X, dtype), as_array(xp, np.c_[X, X[:, 20:30]], dtype)):
        assert_close(LDA().fit(data, y).predict_proba(data), expected, 0, 1e-3)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_duplicate_among_many_features_has_no_effect(dtype):
    X, y = make_labeled(600, 110)
    X, expected = np.c_[X, X[:, 0]].astype(dtype), LDA().fit(X, y).predict_proba(X)
    assert_close(LDA().fit(X, y).predict_proba(X), expected, 0, 1e-4)


def test_float32_is_accurate_on_ten_million_samples():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=10_000_000, dtype=np.int8)
    X = rng.random((len(y), 2), np.float32) + y[:, None] * np.float32(0.3) + np.float32(100)
    centered = X[:100_000].astype(float) - 100
    expected = centered.sum(axis=1) > 1.3
    assert np.mean(LDA().fit(X, y).predict(X[:100_000]) == expected) > 0.999


@pytest.mark.parametrize("shrinkage", [None, "auto"])
@pytest.mark.parametrize("shape", [(300, 5), (12, 20)])
def test_predictions_are_invariant_to_offsets_and_units(xp, shape, shrinkage):
    X, y = make_labeled(*shape)
    X, X_test = (np.round(data * 64) / 64 for data in (X, make_labeled(*shape, seed=1)[0]))
    units, offsets = np.geomspace(1e-6, 1e6, shape[1]), np.eye(shape[1])[0] * 1.7e9
    expected = LDA(shrinkage=shrinkage).fit(X, y).predict_proba(X_test)
    for convert in (
        lambda data: as_array(xp, data + offsets),
        lambda data: as_array(xp, data * units),
    ):
        lda = LDA(shrinkage=shrinkage).fit(convert(X), y)
        assert_close(lda.predict_proba(convert(X_test)), expected, 0, 1e-6)


@pytest.mark.parametrize(
    ("dtype", "distance"), [("float32", 2e2), ("float32", 2e4), ("float64", 1e8)]
)
def test_a_distant_class_does_not_affect_close_ones(xp, dtype, distance):
    X, y = make_labeled(600, 4)
    X = (X + distance * (y == 2)[:, None]).astype(dtype)
    X_float64 = X.astype(float)
    covariance = np.cov(subtract_class_means(X_float64, y).T, ddof=0)
    expected = compute_gaussian_log_posteriors(X_float64, y, covariance, X_float64)
    lda = LDA().fit(as_array(xp, X), y)
    assert_equal(lda.predict(as_array(xp, X)), expected.argmax(axis=1))
    assert_close(lda.predict_proba(as_array(xp, X)), np.exp(expected), 0, 1e-4)
    assert lda.predict_proba(as_array(xp, X)).dtype == as_array(xp, X).dtype


@pytest.mark.parametrize("shrinkage", SHRINKAGES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("y", [[0, 1, 2], [0, 0, 0, 1, 1, 1, 2]])
def test_wide_data_with_singleton_classes(xp, shrinkage, dtype, y):
    X = as_array(xp, make_labeled(len(y), 40)[0], dtype)
    lda = LDA(shrinkage=shrinkage).fit(X, y)
    assert_finite_outputs(lda, X)
    assert all(getattr(lda, method)(X).dtype == X.dtype for method in OUTPUTS)
    assert lda.score(X, y) == 1


@pytest.mark.parametrize("shrinkage", [None, 0, 0.2])
def test_the_gram_matrix_and_the_scatter_matrix_agree(xp, shrinkage):
    X, y = make_labeled(15, 40)
    wide = LDA(shrinkage=shrinkage).fit(as_array(xp, X), y)
    tall = LDA(shrinkage=shrinkage).fit(np.tile(X, (3, 1)), np.tile(y, 3))
    assert_close(wide.scalings_, tall.scalings_, 0, 1e-6 * abs(tall.scalings_).max())


def test_very_wide_data_never_forms_a_square_matrix():
    X, y = np.random.default_rng(0).random((6, 400_000)), np.arange(6) % 2
    assert LDA().fit(X, y).score(X, y) == 1
    with pytest.raises(MemoryError, match=r"400,000 × 400,000 .*matrix needs .* GB"):
        LDA(store_covariance=True).fit(X, y)


@given(seed=seeds, power=st.integers(-30, 30), shift=st.floats(0, 1e5))
def test_results_are_invariant_to_shift_scale_and_sample_order(xp, seed, power, shift):
    X, y = make_labeled(80, 5, seed=seed)
    order = np.random.default_rng(seed).permutation(80)
    X_scaled = (X + shift) * 10.0 ** np.linspace(-power, power, 5)
    lda, reference = LDA().fit(as_array(xp, X_scaled[order]), y[order]), LDA().fit(X, y)
    assert_close(lda.predict_proba(as_array(xp, X_scaled)), reference.predict_proba(X), 0, 1e-8)
    assert_same_axes(lda.transform(as_array(xp, X_scaled)), reference.transform(X), 1e-7)


@given(seed=seeds, shrinkage=st.sampled_from(SHRINKAGES), is_wide=st.booleans())
def test_integer_weights_equal_repeated_samples(xp, seed, shrinkage, is_wide):
    X, y = make_labeled(40, 80 if is_wide else 4, seed=seed)
    counts = np.random.default_rng(seed).integers(4, size=40)
    weighted = LDA(shrinkage=shrinkage).fit(as_array(xp, X), y, sample_weight=as_array(xp, counts))
    repeated = LDA(shrinkage=shrinkage).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_model(weighted, repeated, as_array(xp, X))


@pytest.mark.parametrize("shape", [(60, 4), (16, 30)])
@pytest.mark.parametrize("shrinkage", [None, 0.1, "auto"])
def test_a_class_of_weight_zero_is_dropped(xp, shape, shrinkage):
    X, y = make_labeled(*shape)
    lda = LDA(shrinkage=shrinkage).fit(as_array(xp, X), y, sample_weight=y != 1)
    assert lda.classes_.tolist() == [0, 2]
    assert_same_model(lda, LDA(shrinkage=shrinkage).fit(X[y != 1], y[y != 1]), X)


def test_priors_are_renormalized_with_a_warning():
    with pytest.warns(UserWarning, match="do not sum to 1"):
        lda = LDA(priors=[1, 1, 2]).fit(*make_labeled(30, 3))
    assert_close(lda.priors_, [0.25, 0.25, 0.5])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 3}, r"n_components=3 cannot be larger than .*=2"),
        ({"n_components": 0}, "'n_components' parameter"),
        ({"priors": [0.5, 0.5]}, "3 non-negative numbers"),
        ({"priors": [1.5, -0.5, 0]}, "non-negative numbers"),
        ({"priors": [0, 0, 0]}, "not all zero"),
        ({"priors": "uniform"}, "non-negative numbers"),
        ({"shrinkage": 1.5}, "'shrinkage' parameter"),
        ({"shrinkage": np.ones(2)}, "'shrinkage' parameter"),
        ({"tol": -1}, "'tol' parameter"),
        ({"store_covariance": "yes"}, "'store_covariance' parameter"),
        ({"covariance_estimator": "oas"}, "'covariance_estimator' parameter"),
        ({"solver": "qr"}, "'solver' parameter"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises(ValueError, match=message):
        LDA(**parameters).fit(*make_labeled(30, 4))
