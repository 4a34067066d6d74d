"""PCA compared with published results, scikit-learn and exact arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from backends import as_array, is_on_backend
from gpudr import PCA
from gpudr._backend import tuning
from gpudr._backend.device import to_host
from gpudr._pca import iterative, solvers
from support import assert_close, assert_equal, make_sign_matrix
from tables import (
    assert_same_axes,
    assert_same_model,
    compute_exact_variances,
    compute_svd_axes,
    make_correlated,
    make_with_singular_values,
)

DTYPES = ("float32", "float64")
SHAPES = ((200, 12), (12, 40))
RTOL = {"float32": 1e-3, "float64": 1e-6}
MIN_SINGULAR_RATIO = {"float32": 1e-4, "float64": 1e-8}
seeds = st.integers(0, 10_000)


@pytest.fixture
def lanczos_runs(monkeypatch):
    """Force the iterative solver, and record the result of each Lanczos run."""
    runs, iterate = [], iterative.find_leading_eigenpairs

    def record_run(*arguments):
        runs.append(iterate(*arguments))
        return runs[-1]

    monkeypatch.setattr(iterative, "count_affordable_passes", lambda *_: 200.0)
    monkeypatch.setattr(iterative, "find_leading_eigenpairs", record_run)
    return runs


def test_wine_variances(xp):
    X, y = load_wine(return_X_y=True)
    train = train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)[0]
    expected = [4.84274532, 2.41602459, 1.54845825]
    assert_close(
        PCA(3, standardize=True).fit(as_array(xp, train)).explained_variance_, expected, 1e-8
    )
    scaled = StandardScaler().fit_transform(train)
    assert_close(PCA(3).fit(as_array(xp, scaled)).explained_variance_, expected, 1e-8)


def test_six_sample_textbook_example(xp):
    digits = "1 2 3 4 5 6  2 4 6 3 3 4  3 6 10 4 7 7  2 4 7 6 5 4  4 7 13 7 3 2  1 2 3 3 6 4"
    X = as_array(xp, np.array(digits.split(), dtype=int).reshape(6, 6))
    pca = PCA(standardize=True).fit(X)
    expected = [4.67069687, 1.73274941, 0.54607389, 0.24640944, 0.00407039, 0]
    assert_close(pca.explained_variance_, expected, 0, 1e-8)
    assert_close(abs(to_host(pca.transform(X))[0, :2]), [2.03927086, 0.19318514], 0, 1e-8)


def test_standardized_iris_matches_r(xp):
    deviations = np.array([1.7083611, 0.9560494, 0.3830886, 0.1439265])  # prcomp(scale.=TRUE)
    pca = PCA(standardize=True).fit(as_array(xp, load_iris().data))
    assert_close(pca.explained_variance_, deviations**2 * 150 / 149, 1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("load", [load_iris, load_wine, load_digits])
def test_fraction_equal_to_a_cumulative_ratio_keeps_one_more_component(load, dtype):
    X = load().data.astype(dtype)
    for count, fraction in enumerate(PCA().fit(X).explained_variance_ratio_.cumsum()[:3], 1):
        assert PCA(fraction).fit(X).n_components_ == count + 1
        assert PCA(float(fraction)).partial_fit(X).n_components_ == count + 1
        assert PCA(float(fraction) - 1e-5).fit(X).n_components_ == count


@pytest.mark.parametrize("shape", [*SHAPES, (400, 120), (110, 130)])
@pytest.mark.parametrize("n_components", [1, 4, 0.8])
@pytest.mark.parametrize("whiten", [False, True])
def test_matches_scikit_learn(xp, shape, n_components, whiten):
    X = make_correlated(*shape)
    actual = PCA(n_components, whiten=whiten).fit(as_array(xp, X))
    expected_model = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for name in ("components", "explained_variance", "explained_variance_ratio", "singular_values"):
        assert is_on_backend(xp, getattr(actual, name + "_"))
        assert_close(getattr(actual, name + "_"), getattr(expected_model, name + "_"), atol=1e-10)
    assert (actual.n_components_, actual.n_samples_) == (expected_model.n_components_, len(X))
    assert_close(actual.mean_, expected_model.mean_)
    projected = expected_model.transform(X)
    assert_close(actual.transform(as_array(xp, X)), projected, atol=1e-9)
    assert_close(
        actual.inverse_transform(as_array(xp, projected)),
        expected_model.inverse_transform(projected),
    )


@pytest.mark.parametrize("n_components", [0, 3, None])
def test_probabilistic_model_matches_scikit_learn(xp, n_components):
    X = make_correlated(100, 6)
    actual, expected_model = (
        PCA(n_components).fit(as_array(xp, X)),
        decomposition.PCA(n_components).fit(X),
    )
    assert_close(actual.noise_variance_, expected_model.noise_variance_)
    assert_close(actual.get_covariance(), expected_model.get_covariance())
    assert_close(actual.get_precision(), np.linalg.inv(expected_model.get_covariance()))
    expected = multivariate_normal(expected_model.mean_, expected_model.get_covariance()).logpdf(X)
    assert_close(actual.score_samples(as_array(xp, X)), expected)
    assert_close(actual.score(as_array(xp, X)), expected.mean())


@given(seed=seeds, rank=st.integers(1, 7), noise=st.floats(0.05, 1.5))
def test_mle_matches_scikit_learn(seed, rank, noise):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((80, rank)) @ rng.standard_normal((rank, 9))
    X += noise * rng.standard_normal(X.shape)
    assert PCA("mle").fit(X).n_components_ == decomposition.PCA("mle").fit(X).n_components_


def test_mle_finds_an_exact_rank_at_any_scale(xp):
    X = make_with_singular_values(60, 8, [5, 3, 2])
    assert [
        PCA("mle").fit(as_array(xp, X * scale)).n_components_ for scale in (1e-20, 1, 1e20)
    ] == [
        3,
        3,
        3,
    ]


@pytest.mark.parametrize("shape", SHAPES)
def test_standardize_matches_standard_scaler(xp, shape):
    X = make_correlated(*shape) * np.geomspace(1e-6, 1e6, shape[1])
    scaler = StandardScaler().fit(X)
    scaled = scaler.transform(X)
    actual, expected_model = PCA(3, standardize=True).fit(as_array(xp, X)), PCA(3).fit(scaled)
    assert_close(actual.scale_, scaler.scale_)
    assert_close(actual.transform(as_array(xp, X)), expected_model.transform(scaled))
    assert_close(actual.score_samples(as_array(xp, X)), expected_model.score_samples(scaled))
    restored = scaler.inverse_transform(
        expected_model.inverse_transform(expected_model.transform(scaled))
    )
    assert_close(actual.inverse_transform(actual.transform(as_array(xp, X))), restored)


def test_loadings_reconstruct_the_covariance(xp):
    X = make_correlated(50, 5)
    loadings = to_host(PCA().fit(as_array(xp, X)).loadings_)
    assert_close(loadings @ loadings.T, np.cov(X.T))


@pytest.mark.parametrize("solver", ["full", "covariance_eigh", "arpack", "randomized"])
def test_every_svd_solver_is_exact(solver):
    X = make_correlated(60, 30)
    assert_close(PCA(4, svd_solver=solver).fit(X).explained_variance_, compute_svd_axes(X)[0][:4])


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1.7e9)])
def test_large_offset_keeps_variances(xp, dtype, offset):
    centered = make_sign_matrix(1024, 3) * (3, 2, 1)
    X = as_array(xp, centered + offset, dtype)
    pca = PCA().fit(X)
    assert_close(pca.explained_variance_, np.array([9, 4, 1]) * 1024 / 1023, 1e-6)
    assert_close(pca.transform(X), centered, atol=1e-6)


def test_long_float32_sum_keeps_mean_and_variance(xp):
    pca = PCA().fit(as_array(xp, 1000.25 + make_sign_matrix(500_000, 1), "float32"))
    assert_equal(pca.mean_, [1000.25])
    assert_close(pca.explained_variance_, [1.0], 1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [False, True])
def test_constant_feature_has_zero_variance(xp, shape, standardize):
    X = make_correlated(*shape) * 1e-9
    padded = as_array(xp, np.c_[np.full(len(X), 1.7e9 + 0.1), X])
    actual, reference = (PCA(3, standardize=standardize).fit(values) for values in (padded, X))
    assert_close(to_host(actual.components_)[:, 0], np.zeros(3))
    assert_close(actual.explained_variance_, reference.explained_variance_, atol=0)
    assert_close(actual.transform(padded), reference.transform(X), 1e-6, 0)


@pytest.mark.parametrize("shape", [(30, 4), (4, 30)])
def test_constant_input_gives_zero_scores(xp, shape):
    X = as_array(xp, np.full(shape, 0.1))
    pca = PCA(whiten=True).fit(X)
    assert_equal(pca.explained_variance_ratio_, np.zeros(4))
    assert_equal(pca.transform(X), np.zeros((shape[0], 4)))
    assert_close(pca.components_ @ pca.components_.T, np.eye(4))
    assert np.isfinite(pca.score(X))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(120, 8), (9, 60)])
@pytest.mark.parametrize("offset", [0, 1e-3])
def test_small_variances_match_exact_arithmetic(xp, dtype, shape, offset):
    X = (
        make_with_singular_values(*shape, np.geomspace(1, MIN_SINGULAR_RATIO[dtype], 8)) + offset
    ).astype(dtype)
    pca = PCA(8).fit(as_array(xp, X))
    assert_close(pca.explained_variance_, compute_exact_variances(X)[:8], RTOL[dtype], 0)
    assert_close(pca.components_ @ pca.components_.T, np.eye(8), atol=RTOL[dtype] / 100)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(100_000, 6), (500, 110), (110, 1_500)])
@settings(max_examples=8)
@given(seed=seeds, exponent=st.floats(0.1, 1))
def test_variances_are_accurate_at_any_condition_number(dtype, shape, seed, exponent):
    count = min(shape[1], 12)
    X = make_with_singular_values(
        *shape, np.geomspace(1, MIN_SINGULAR_RATIO[dtype] ** exponent, count), seed
    )
    X = X.astype(dtype)
    assert_close(
        PCA(count).fit(X).explained_variance_, compute_svd_axes(X)[0][:count], RTOL[dtype], 0
    )


@pytest.mark.parametrize("shape", [(30_000, 16), (5_000, 100)])
@pytest.mark.parametrize("noise_scale", [0.1, 0.3, 1])
def test_repeated_values_do_not_accumulate_rounding_error(shape, noise_scale):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(shape[0], 1)) * rng.uniform(0.5, 1, shape[1])
    X = (X + noise_scale * (rng.random(shape) < 0.01)).astype("float32")
    assert_close(PCA().fit(X).explained_variance_, compute_svd_axes(X)[0], 1e-3, 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_features_of_very_different_scales(xp, dtype):
    X = (make_correlated(80, 6) * np.geomspace(1e-3, 1e3, 6)).astype(dtype)
    assert_close(
        PCA().fit(as_array(xp, X)).explained_variance_, compute_exact_variances(X), RTOL[dtype], 0
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_well_conditioned_data_needs_one_pass(monkeypatch, dtype):
    passes, compute_moments = [], solvers.compute_moments
    monkeypatch.setattr(
        solvers,
        "compute_moments",
        lambda dataset: passes.append(dataset) or compute_moments(dataset),
    )
    PCA().fit(load_wine().data.astype(dtype))
    assert len(passes) == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_wide_data_in_many_column_blocks(monkeypatch, dtype):
    monkeypatch.setattr(tuning, "HOST_BLOCK_BYTES", 2**14)
    X = (np.random.default_rng(0).standard_normal((20, 30_001)) + 100).astype(dtype)
    weights = 1 + np.arange(20) % 3
    pca = PCA(5).fit(X, sample_weight=weights)
    variances, axes = compute_svd_axes(X.repeat(weights, axis=0))
    assert_close(pca.explained_variance_, variances[:5], RTOL[dtype] / 100)
    assert_same_axes(pca.components_.T, axes[:5].T, RTOL[dtype] / 100)


def test_wide_noise_is_exact_and_repeatable(xp):
    X = np.random.default_rng(0).standard_normal((60, 2000))
    first, second = (PCA(10).fit(as_array(xp, X)) for _ in range(2))
    assert_same_axes(first.components_.T, compute_svd_axes(X)[1][:10].T)
    assert_equal(first.components_, second.components_)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float32", 10.0**power) for power in (-25, -18, 18, 25)]
    + [("float64", 10.0**power) for power in (-200, -153, -140, 140, 153, 200)],
)
def test_extreme_scales_give_correct_axes_or_a_range_error(xp, shape, standardize, dtype, scale):
    X = make_correlated(*shape)
    actual, reference = PCA(3, standardize=standardize), PCA(3, standardize=standardize).fit(X)
    largest_power = 150 if dtype == "float64" or standardize else 20
    if abs(np.log10(scale)) > largest_power:
        with pytest.raises(ValueError, match="outside the range"):
            actual.fit(as_array(xp, X * scale, dtype))
        return
    actual.fit(as_array(xp, X * scale, dtype))
    assert_close(actual.components_, reference.components_, 0, 1e-4)
    assert_close(actual.explained_variance_ratio_, reference.explained_variance_ratio_, 1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("offset", [0, 100])
def test_whitening_maps_a_direction_without_variance_to_zero(xp, dtype, offset):
    pair = (make_correlated(300, 2) + offset).astype(dtype)
    X = as_array(xp, np.c_[pair, pair.sum(axis=1)])
    pca = PCA(whiten=True).fit(X)
    assert_close(np.cov(to_host(pca.transform(X)).T), np.diag([1, 1, 0]), 0, 1e-4)
    assert_equal(to_host(pca.transform(X))[:, 2], np.zeros(300))
    assert np.isfinite(to_host(pca.get_precision())).all()


def test_whitening_does_not_change_the_covariance(xp):
    X = as_array(xp, make_correlated(50, 5))
    whitened, reference = PCA(2, whiten=True).fit(X), PCA(2).fit(X)
    assert_equal(whitened.get_covariance(), reference.get_covariance())
    assert_equal(whitened.score_samples(X), reference.score_samples(X))


def test_noise_variance_counts_every_discarded_dimension(xp):
    X = np.c_[make_sign_matrix(8, 3) * (3, 2, 1), np.zeros((8, 17))]
    assert_close(PCA(1).fit(as_array(xp, X)).noise_variance_, 5 * 8 / 7 / 19)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_all_components_are_an_orthonormal_basis_of_the_rows(xp, shape, dtype):
    X = as_array(xp, make_correlated(*shape), dtype)
    pca = PCA()
    projected = pca.fit_transform(X)
    assert_equal(projected, pca.transform(X))
    assert_close(pca.components_ @ pca.components_.T, np.eye(12), atol=RTOL[dtype] / 10)
    assert_close(pca.inverse_transform(projected), X, atol=RTOL[dtype])
    results = (projected, pca.components_, pca.mean_, pca.score_samples(X), pca.get_covariance())
    assert all(is_on_backend(xp, result) and result.dtype == X.dtype for result in results)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(300, 150), (150, 300)])
@pytest.mark.parametrize(("n_components", "standardize"), [(5, False), (5, True), (0.7, False)])
def test_iteration_matches_the_direct_solver(
    xp, lanczos_runs, dtype, shape, n_components, standardize
):
    X = (make_with_singular_values(*shape, 50 / np.arange(1, 150) ** 0.8) + 20).astype(dtype)
    actual = PCA(n_components, standardize=standardize).fit(as_array(xp, X))
    assert lanczos_runs[-1] is not None
    direct = PCA(n_components, standardize=standardize, svd_solver="full").fit(X.astype(float))
    assert_close(actual.explained_variance_, direct.explained_variance_, RTOL[dtype])
    assert_close(actual.noise_variance_, direct.noise_variance_, RTOL[dtype])
    assert_same_axes(actual.components_.T, direct.components_.T, RTOL[dtype])
    assert_equal(actual.components_, PCA(**actual.get_params()).fit(as_array(xp, X)).components_)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rank", [3, 6, 40])
def test_iteration_is_accurate_on_steep_spectra(lanczos_runs, dtype, rank):
    singular_values = np.r_[
        np.geomspace(1, MIN_SINGULAR_RATIO[dtype], 6), np.full(34, MIN_SINGULAR_RATIO[dtype] / 2)
    ][:rank]
    X = make_with_singular_values(300, 150, singular_values).astype(dtype)
    pca, count = PCA(6).fit(X), min(rank, 6)
    assert lanczos_runs
    assert_close(pca.explained_variance_[:count], compute_svd_axes(X)[0][:count], RTOL[dtype], 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_iteration_reports_small_noise_variance_accurately(lanczos_runs, dtype):
    X = make_with_singular_values(300, 150, np.r_[3, 2, 1, np.full(100, 5e-4)]).astype(dtype)
    assert_close(PCA(3).fit(X).noise_variance_, compute_svd_axes(X)[0][3:].mean(), RTOL[dtype], 0)


@given(
    seed=seeds,
    shape=st.sampled_from(SHAPES),
    power=st.integers(-30, 30),
    shift=st.floats(0, 1e5),
)
def test_shift_scale_and_row_order_change_nothing(xp, seed, shape, power, shift):
    X, scale = make_correlated(*shape, seed), 10.0**power
    transformed = (X[np.random.default_rng(seed).permutation(len(X))] + shift) * scale
    actual, reference = PCA(3).fit(as_array(xp, transformed)), PCA(3).fit(X)
    assert_close(actual.explained_variance_, reference.explained_variance_ * scale**2, 1e-8, 0)
    assert_close(actual.components_, reference.components_, 0, 1e-7)


@given(seed=seeds, shape=st.sampled_from(SHAPES), standardize=st.booleans())
def test_integer_weights_equal_repeated_samples(xp, seed, shape, standardize):
    X = make_correlated(*shape, seed)
    counts = np.r_[1, 2, 1, 3, np.random.default_rng(seed).integers(4, size=len(X) - 4)]
    weighted = PCA(3, standardize=standardize).fit(
        as_array(xp, X), sample_weight=as_array(xp, counts)
    )
    repeated = PCA(3, standardize=standardize).fit(X.repeat(counts, axis=0))
    assert_same_model(weighted, repeated, as_array(xp, X))
    assert_close(weighted.singular_values_, repeated.singular_values_)


@pytest.mark.parametrize("shape", SHAPES)
def test_zero_weight_outliers_are_ignored(xp, shape):
    X = make_correlated(*shape)
    with_outliers = np.r_[np.full((2, shape[1]), 1e30), X]
    pca = PCA(3).fit(as_array(xp, with_outliers), sample_weight=np.r_[0, 0, np.ones(len(X))])
    assert_same_model(pca, PCA(3).fit(X), X)


def test_default_n_components_ignores_weights():
    X = make_correlated(5, 9)
    assert PCA().fit(X, sample_weight=[9, 0, 0, 7, 1]).components_.shape == (5, 9)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 6}, r"n_components=6 must be between 0 and .*=5"),
        ({"n_components": "mle"}, "n_samples=5 and n_features=9"),
        ({"n_components": 1.0}, "'n_components' parameter"),
        ({"n_components": True}, "'n_components' parameter"),
        ({"whiten": "yes"}, "'whiten' parameter"),
        ({"svd_solver": "lobpcg"}, "'svd_solver' parameter"),
        ({"backend": "gpu"}, "'backend' parameter"),
        ({"random_state": "seed"}, "'random_state' parameter"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises(ValueError, match=message):
        PCA(**parameters).fit(make_correlated(5, 9))


def test_normalized_weights_raise():
    with pytest.raises(ValueError, match="frequencies"):
        PCA().fit(make_correlated(10, 3), sample_weight=np.full(10, 0.1))


@pytest.mark.parametrize("n_samples", [3, 7, 10, 49, 100])
def test_weights_that_exceed_one_only_by_rounding_raise(n_samples):
    proportions = np.random.default_rng(n_samples).dirichlet(np.ones(n_samples)) * (1 + 1e-15)
    with pytest.raises(ValueError, match="frequencies"):
        PCA().fit(make_correlated(n_samples, 3), sample_weight=proportions)


@pytest.mark.parametrize("seed", range(15, 25))
def test_float32_stays_accurate_when_many_rows_are_one_imputed_row(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30000, 1)) + 0.08 * rng.normal(size=(30000, 30))
    X[rng.random(30000) < 0.66] = rng.normal()
    X = X.astype(np.float32)
    exact = np.linalg.eigvalsh(np.cov(X.T.astype(float)))[::-1]
    assert_close(PCA().fit(X).explained_variance_, exact, 1e-3, 0)
