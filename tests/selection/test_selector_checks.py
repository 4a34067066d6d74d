"""scikit-learn's own estimator checks, on every selector."""

import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_checks

from gpudr import SBS, ExhaustiveFeatureSelector, SequentialFeatureSelector, available_backends

SELECTORS = [
    ExhaustiveFeatureSelector(Ridge(), max_features=2, cv=2),
    SBS(KNeighborsClassifier(1), 1),
    SequentialFeatureSelector(Ridge(), cv=2),
    SequentialFeatureSelector(
        DecisionTreeClassifier(max_leaf_nodes=2, random_state=0), n_features_to_select=1, cv=2
    ),
]


EXPECTED_FAILURES = {
    "check_array_api_same_namespace": "A model accepts any array type, whatever was fitted."
}


@estimator_checks.parametrize_with_checks(
    SELECTORS, expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_estimator_check(estimator, check):
    if check.keywords.get("array_namespace") == "cupy" and "cupy" not in available_backends():
        pytest.skip("CuPy has no GPU here")
    check(estimator)


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
def test_frame_check(selector, check):
    if "polars" in check:
        pytest.importorskip("polars")
    getattr(estimator_checks, check)(type(selector).__name__, selector)
