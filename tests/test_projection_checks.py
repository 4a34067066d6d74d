"""PCA and LDA with scikit-learn's estimator checks and tools."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn import decomposition
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpudr
from gpudr import LDA, PCA, IncrementalPCA, available_backends
from support import assert_close
from tables import make_labeled


def get_expected_failures(estimator):
    """Return the checks that fail by design, with their reasons."""
    reasons = {
        "check_array_api_same_namespace": "A model accepts any array type, whatever was fitted."
    }
    if isinstance(estimator, PCA) and estimator.n_components is None:
        reason = "n_components=None keeps min(n_samples, n_features), which repeats change."
        reasons["check_sample_weight_equivalence_on_dense_data"] = reason
        reasons["check_sample_weight_equivalence_on_sparse_data"] = reason
    if isinstance(estimator, LDA):
        reasons["check_array_api_input"] = "classes_ stays on the host, wherever y is."
    return reasons


@parametrize_with_checks(
    [
        PCA(),
        PCA(1, standardize=True, whiten=True),
        LDA(),
        LDA(shrinkage=0.2),
        IncrementalPCA(1),
        gpudr.LinearDiscriminantAnalysis(shrinkage=0.5),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    if check.keywords.get("array_namespace") == "cupy" and "cupy" not in available_backends():
        pytest.skip("CuPy has no GPU here")
    check(estimator)


def test_grid_search_scores_equal_those_of_scikit_learn():
    X, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(PCA(standardize=True), LDA()).set_output(transform="pandas")
    reference = make_pipeline(StandardScaler(), decomposition.PCA(), LinearDiscriminantAnalysis())
    grid = {"pca__n_components": [2, 5, 0.9]}
    scores = [
        GridSearchCV(candidate, grid, scoring="neg_log_loss")
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for candidate in (pipeline, reference)
    ]
    assert_close(*scores)


@pytest.mark.parametrize(
    ("output", "frame_type"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)]
)
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("estimator_class", "prefix"), [(PCA, "pca"), (LDA, "lda")])
def test_set_output(output, frame_type, container, estimator_class, prefix):
    X, y = make_labeled(40, 4)
    model = estimator_class(2).set_output(transform=output)
    for result in (model.fit_transform(container(X), y), model.transform(container(X))):
        assert isinstance(result, frame_type)
        assert list(result.columns) == [f"{prefix}0", f"{prefix}1"]
        assert_close(result.to_numpy(), estimator_class(2).fit_transform(X, y))


def test_pandas_output_keeps_the_index_and_can_be_inverted():
    frame = pd.DataFrame(make_labeled(40, 4)[0], index=np.arange(40)[::-1] * 3)
    pca = PCA().set_output(transform="pandas")
    projected = pca.fit_transform(frame)
    assert projected.index.equals(frame.index)
    assert_close(pca.inverse_transform(projected), frame.to_numpy())


@pytest.mark.parametrize("model", [PCA(), LDA()], ids=repr)
@pytest.mark.parametrize("n_samples", [1, 40])
def test_html_repr_works_between_batches(model, n_samples):
    X, y = make_labeled(40, 4)
    assert (
        type(model).__name__
        in type(model)().partial_fit(X[:n_samples], y[:n_samples])._repr_html_()
    )


def test_html_repr_works_on_a_wide_model():
    assert "coef_" in LDA().fit(*make_labeled(10, 40))._repr_html_()


def test_metadata_routing_requests_sample_weight_by_default():
    X, y = make_labeled(60, 4)
    weights, split = np.arange(60) % 5, (np.arange(40), np.arange(40, 60))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline, parameters = make_pipeline(PCA(3), LDA()), {"sample_weight": weights}
        result = cross_validate(
            pipeline, X, y, cv=[split], params=parameters, return_estimator=True
        )
    projected = PCA(3).fit(X[:40], sample_weight=weights[:40]).transform(X)
    expected = LDA().fit(projected[:40], y[:40], weights[:40])
    assert_close(result["estimator"][0][-1].coef_, expected.coef_)
    assert_close(result["test_score"], [expected.score(projected[40:], y[40:], weights[40:])])
