"""Code written for scikit-learn's PCA and LDA classes runs with only the import changed."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn import covariance, decomposition, discriminant_analysis
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import cross_val_score

import gpudr
from backends import as_array
from support import assert_close
from tables import assert_same_axes, assert_same_model, make_correlated, make_labeled

REFERENCES = {
    gpudr.PCA: decomposition.PCA,
    gpudr.LDA: discriminant_analysis.LinearDiscriminantAnalysis,
    gpudr.IncrementalPCA: decomposition.IncrementalPCA,
    gpudr.LinearDiscriminantAnalysis: discriminant_analysis.LinearDiscriminantAnalysis,
}
SUBCLASSES = (gpudr.IncrementalPCA, gpudr.LinearDiscriminantAnalysis)


def list_parameters(estimator_class):
    parameters = inspect.signature(estimator_class).parameters.values()
    return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]


@pytest.mark.parametrize("estimator_class", SUBCLASSES)
def test_signatures_equal_those_of_scikit_learn(estimator_class):
    assert list_parameters(estimator_class) == list_parameters(REFERENCES[estimator_class])


@pytest.mark.parametrize("estimator_class", REFERENCES)
def test_all_parameters_attributes_and_methods_exist(estimator_class):
    X, y = load_iris(return_X_y=True, as_frame=True)
    reference = REFERENCES[estimator_class](n_components=2).fit(X, y)
    model = estimator_class(**reference.get_params()).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    assert type(model) is estimator_class
    missing = set(dir(reference)) - set(dir(model))
    assert {name for name in missing if not name.startswith("_")} == set()
    if estimator_class is not gpudr.LDA:
        assert model.get_feature_names_out().tolist() == reference.get_feature_names_out().tolist()
    assert_same_axes(model.transform(X), reference.transform(X), 0.02)  # IncrementalPCA is inexact
    assert "class " in inspect.getsource(estimator_class)


def test_approximation_parameters_have_no_effect():
    X = load_digits().data
    options = {"tol": 0.5, "iterated_power": 0, "n_oversamples": 1, "copy": False}
    pca = gpudr.PCA(5, svd_solver="randomized", power_iteration_normalizer="LU", **options)
    assert_same_model(pca.fit(X), gpudr.PCA(5).fit(load_digits().data), X)


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (gpudr.PCA, "copy", "no"),
        (gpudr.PCA, "tol", -1),
        (gpudr.PCA, "iterated_power", 1.5),
        (gpudr.PCA, "n_oversamples", 0),
        (gpudr.PCA, "power_iteration_normalizer", "SVD"),
        (gpudr.IncrementalPCA, "batch_size", 0),
    ],
)
def test_parameters_without_effect_are_validated(estimator_class, name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        estimator_class(**{name: value}).fit(make_correlated(10, 3))


@pytest.mark.parametrize("whiten", [False, True])
def test_incremental_pca_matches_scikit_learn_without_truncation(whiten):
    X = make_correlated(200, 6)
    model, reference = (
        gpudr.IncrementalPCA(whiten=whiten),
        decomposition.IncrementalPCA(whiten=whiten),
    )
    for batch in np.array_split(X, 7):
        model.partial_fit(batch, check_input=True), reference.partial_fit(batch)
        assert model.n_samples_seen_ == reference.n_samples_seen_
    for name in ("components_", "explained_variance_", "singular_values_", "mean_", "var_"):
        assert_close(getattr(model, name), getattr(reference, name))
    assert_close(model.transform(X), reference.transform(X), atol=1e-10)
    assert model.fit(scipy.sparse.csr_matrix(X)).batch_size_ == reference.fit(X).batch_size_


def test_incremental_pca_continues_after_a_wide_fit():
    X = make_correlated(30, 50)
    model = gpudr.IncrementalPCA(3, batch_size=10).fit(X[:20]).partial_fit(X[20:])
    assert_same_model(model, gpudr.PCA(3).fit(X), X)


def test_edited_components_are_used_by_transform():
    X = make_correlated(30, 4)
    pca = gpudr.PCA(2).partial_fit(X)
    pca.components_ = -pca.components_
    assert_close(pca.transform(X), -gpudr.PCA(2).fit_transform(X))


@pytest.mark.parametrize("solver", ["lsqr", "eigen"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((90, 5), {}),
        ((90, 5), {"shrinkage": 0.3}),
        ((90, 5), {"shrinkage": "auto"}),
        ((90, 5), {"covariance_estimator": covariance.OAS()}),
        ((24, 40), {"shrinkage": 0.3}),
        ((24, 40), {"shrinkage": "auto"}),
    ],
)
def test_priors_weight_the_covariance_as_in_scikit_learn(xp, solver, shape, options):
    X, y = make_labeled(*shape)
    X[y == 0] *= 2
    options = options | {"solver": solver, "priors": [0.1, 0.2, 0.7], "store_covariance": True}
    model = gpudr.LinearDiscriminantAnalysis(**options).fit(as_array(xp, X), as_array(xp, y))
    reference = discriminant_analysis.LinearDiscriminantAnalysis(**options).fit(X, y)
    assert_close(model.covariance_, reference.covariance_)
    assert_close(model.predict_proba(X), reference.predict_proba(X), 1e-7)
    with pytest.raises(ValueError, match="partial_fit cannot use"):
        model.partial_fit(X, y)


def test_the_eigen_solver_does_not_center_projections():
    X, y = load_iris(return_X_y=True)
    projected = gpudr.LinearDiscriminantAnalysis("eigen").fit_transform(X, y)
    expected = discriminant_analysis.LinearDiscriminantAnalysis("eigen").fit_transform(X, y)
    assert_same_axes(projected, expected)


def test_selection_reports_the_score_of_a_covariance_weighted_by_priors():
    X, y = load_iris(return_X_y=True)
    model = gpudr.LinearDiscriminantAnalysis("lsqr", priors=[0.1, 0.2, 0.7])
    selector = gpudr.SequentialFeatureSelector(
        model, n_features_to_select=2, scoring="neg_log_loss"
    ).fit(X, y)
    expected = cross_val_score(model, selector.transform(X), y, scoring="neg_log_loss").mean()
    assert selector.scores_[-1] == pytest.approx(expected)
