"""Selectors on data, folds, scorers and metadata as users hold them."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn import config_context, metrics
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from backends import as_array, is_on_backend
from gpudr import LDA, SBS, SequentialFeatureSelector
from selecting import (
    LookupRegressor,
    assert_same_search,
    get_fold_scores,
    make_classification_table,
    make_indexed_table,
    make_regression_table,
)
from support import assert_close, assert_equal

X, Y = make_classification_table(3, 90, 5)
X = np.round(X * 20)
NAMES = list("abcde")
TREE = DecisionTreeClassifier(max_leaf_nodes=4, random_state=0)  # has no fast engine
parametrize_estimators = pytest.mark.parametrize(
    "estimator", [KNeighborsClassifier(), LDA(), TREE], ids=["knn", "lda", "refit"]
)
FORMS = {
    "list": X.tolist(),
    "fortran": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": X.astype(">f8"),
    "integers": X.astype(np.int16),
    "float32": X.astype(np.float32),
    "objects": X.astype(object),
    "masked nowhere": np.ma.masked_invalid(X),
    "shuffled index": pd.DataFrame(
        X, index=np.random.default_rng(0).permutation(90), columns=[4, 3, 2, 1, 0]
    ),
    "nullable": pd.DataFrame(X, columns=NAMES).astype("Int64"),
    "arrow": pd.DataFrame(X, columns=NAMES).astype("float64[pyarrow]"),
    "object columns": pd.DataFrame(X, columns=NAMES).astype(object),
    "pyarrow table": pa.table(dict(zip(NAMES, X.T, strict=True))),
    "polars": None,
}


def get_input(form):
    if form == "polars":
        return pytest.importorskip("polars").DataFrame(X, schema=NAMES)
    return FORMS[form]


@parametrize_estimators
@pytest.mark.parametrize("form", FORMS)
def test_the_same_numbers_give_the_same_search(estimator, form):
    selector = SBS(estimator, 2).fit(get_input(form), Y)
    assert_same_search(selector, SBS(estimator, 2).fit(X, Y))
    assert_equal(selector.transform(get_input(form)), X[:, selector.indices_])


@parametrize_estimators
@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "b", "c"])[Y],
        (Y * 1000 - 7).tolist(),
        pd.Series(Y, index=np.arange(90)[::-1]).astype("category"),
        pd.Series(Y).astype("Int64"),
        pa.chunked_array([Y.astype(str)]),
    ],
    ids=["text", "non-consecutive", "categorical", "nullable", "pyarrow"],
)
def test_labels_in_any_form(estimator, labels):
    selector = SequentialFeatureSelector(estimator, cv=3)
    assert_same_search(clone(selector).fit(X, labels), selector.fit(X, Y))


def test_a_column_vector_of_labels_warns_once():
    with pytest.warns(UserWarning, match="column-vector") as caught:
        assert SBS(LDA(), 2).fit(X, Y[:, None]).scores_ == SBS(LDA(), 2).fit(X, Y).scores_
    assert len(caught) == 1


def create_frame_with(value, dtype=float):
    frame = pd.DataFrame(X, columns=NAMES).astype({"c": dtype})
    frame.loc[7, "c"] = value
    return frame


@pytest.mark.parametrize("engine", ["auto", "refit"])
@pytest.mark.parametrize(
    ("table", "labels", "cause"),
    [
        (create_frame_with(np.nan), Y, "NaN.* column 'c'"),
        (create_frame_with(np.inf), Y, "infinity in column 'c'"),
        (create_frame_with("12", object), Y, "Text .* column 'c' of X holds '12'"),
        (np.ma.masked_equal(X, X[0, 2]), Y, "masked entries"),
        (X + 0j, Y, "Complex"),
        (X[:0], Y[:0], "0 sample"),
        (X, 0 * Y, "one class"),
        (X, Y[1:], "90 rows, but y has"),
        (X, None, "requires y"),
        (X, Y + 0.5, "continuous"),
        (X[:, :1], Y, "from 1 to n_features=1. Got 2"),
    ],
)
def test_bad_data_names_its_cause(engine, table, labels, cause):
    with pytest.raises(ValueError, match=cause):
        SBS(KNeighborsClassifier(), 2, engine=engine).fit(table, labels)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_features_to_select": 6}, "n_features=5"),
        ({"n_features_to_select": 1, "fixed_features": [0, 1]}, "from 2 to"),
        (
            {"n_features_to_select": "one_se", "cv": [(range(50), range(50, 90))]},
            "at least 2 splits",
        ),
        ({"direction": "up"}, "'direction'"),
        ({"tol": -1.0}, "'tol'"),
        ({"cv": 1}, "0 or at least 2"),
        ({"cv": 0, "n_features_to_select": "one_se"}, "at least 2 splits"),
        ({"beam_width": 0}, "'beam_width'"),
        ({"beam_width": 2, "floating": True}, "1 if floating=True"),
        ({"min_features": 6}, "'min_features'.*n_features=5"),
        ({"min_features": 3, "max_features": 2}, "'max_features'.*at least 3"),
        ({"n_features_to_select": 4, "max_features": 3}, "max_features=3"),
        ({"fixed_features": ["z"]}, "contains 'z'"),
        ({"fixed_features": "a"}, "a list"),
        ({"feature_groups": [[0, 1], [1, 2]]}, "column 1 more than once"),
        ({"feature_groups": [0, 1]}, "list of lists"),
        ({"cv": [([0, 1], [90])]}, "row indices"),
        ({"cv": []}, "no splits"),
        ({"scoring": "nonsense"}, "nonsense"),
        ({"scoring": metrics.mean_squared_error}, "scoring='neg_mean_squared_error'"),
        ({"scoring": metrics.log_loss}, "scoring='neg_log_loss'"),
        ({"scoring": partial(metrics.roc_auc_score, multi_class="ovr")}, "scoring='roc_auc'"),
        ({"scoring": metrics.hinge_loss}, "greater_is_better=False"),
        ({"scoring": "f1"}, "Every candidate failed.*multiclass"),
        ({"engine": "fast"}, "'engine'"),
        ({"backend": "gpu"}, "'backend'"),
        ({"estimator": LDA}, "an instance"),
        ({"estimator": RidgeClassifier(alpha=-1)}, "The 'alpha' parameter"),
    ],
)
def test_bad_parameters_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        SequentialFeatureSelector(**{"estimator": LDA(), **options}).fit(X, Y)


@pytest.mark.parametrize(
    ("scoring", "engine"),
    [
        (metrics.balanced_accuracy_score, "discriminant"),
        (
            lambda actual, predicted: metrics.recall_score(actual, predicted, average="macro"),
            "discriminant",
        ),
        (partial(metrics.recall_score, average="macro"), "discriminant"),
        (lambda model, X, y: metrics.balanced_accuracy_score(y, model.predict(X)), "refit"),
    ],
)
def test_scoring_in_each_form(scoring, engine):
    selector = SBS(LDA(), 1, scoring).fit(X, Y)
    assert selector.engine_ == engine
    assert_same_search(selector, SBS(LDA(), 1, "balanced_accuracy").fit(X, Y))


def test_a_frame_with_text_and_missing_values_reaches_the_pipeline():
    frame = create_frame_with(np.nan).assign(word=np.array(["x", "y", "z"])[Y])
    encode = make_column_transformer(
        (SimpleImputer(), make_column_selector(dtype_include="number")),
        (OneHotEncoder(), make_column_selector(dtype_exclude="number")),
    )
    selector = SequentialFeatureSelector(
        make_pipeline(encode, RidgeClassifier()), fixed_features=["c"], n_features_to_select=2, cv=2
    )
    chosen = selector.set_output(transform="pandas").fit_transform(frame, Y)
    pd.testing.assert_frame_equal(chosen, frame[["c", "word"]])
    assert selector.set_output(transform="default").transform(frame).shape == (90, 2)


def test_tags_allow_missing_values_but_not_infinity_or_text():
    assert SBS(TREE, 4).fit(create_frame_with(np.nan), Y).transform(
        create_frame_with(np.nan)
    ).shape == (90, 4)
    for table, cause in (
        (create_frame_with(np.inf), "infinity in column 'c'"),
        (create_frame_with("a", object), "Text"),
    ):
        with pytest.raises(ValueError, match=cause):
            SBS(TREE, 4).fit(table, Y)
    frame = pd.DataFrame({"a": X[:, 0], "kind": pd.Categorical(np.array(["x", "y", "z"])[Y])})
    assert SBS(HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2), 1).fit(
        frame, Y
    ).indices_ == (1,)


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_matrix])
def test_sparse_matrices_reach_the_estimator(kind):
    def score_model(model, X, y):
        assert scipy.sparse.issparse(X)
        return model.score(X, y)

    selector = SBS(TREE, 2, score_model).fit(kind(X), Y)
    assert_same_search(selector, SBS(TREE, 2).fit(X, Y))
    assert_equal(
        selector.inverse_transform(selector.transform(kind(X))).toarray(), X * selector.support_
    )


def test_transform_keeps_device_and_dtype_and_checks_columns(xp):
    selector = SBS(LDA(), 2).fit(X, Y)
    chosen = selector.transform(as_array(xp, X, np.float32))
    restored = selector.inverse_transform(chosen)
    assert is_on_backend(xp, restored)
    assert restored.dtype == xp.float32
    assert_equal(restored, X * selector.support_)
    with pytest.raises(ValueError, match="4 features"):
        selector.transform(as_array(xp, X[:, 1:]))
    with pytest.raises(ValueError, match=r"NaN.* column 2"):
        selector.transform(as_array(xp, create_frame_with(np.nan)))


def test_reordered_columns_are_named():
    frame = pd.DataFrame(X, columns=NAMES)
    with pytest.raises(ValueError, match="Columns in another position: 'b', 'a'"):
        SBS(LDA(), 2).fit(frame, Y).transform(frame[list("bacde")])


def test_mixed_column_labels_are_refused_before_the_search():
    frame = pd.DataFrame(np.eye(4)[:, :2], columns=["a", 1])
    selector = SequentialFeatureSelector(Ridge(), scoring=lambda *args: pytest.fail("scored"), cv=2)
    with pytest.raises(TypeError, match="string names"):
        selector.fit(frame, np.arange(4))


@pytest.mark.parametrize("labels", [[0.5, 1.5, 2.5], [("a", 1), ("a", 2), ("b", 1)]], ids=str)
def test_any_label_can_name_a_fixed_feature(labels):
    table, y = make_regression_table(60, 3)
    selector = SequentialFeatureSelector(Ridge(), fixed_features=labels[2:], cv=2)
    assert selector.fit(pd.DataFrame(table, columns=labels), y).subsets_ == [(2,)]


def test_parameters_are_used_and_never_modified():
    selector = SequentialFeatureSelector(LDA(), feature_groups=[[1, 0]], n_features_to_select=0.5)
    before = repr(selector.get_params())
    first = selector.fit(X, Y).subsets_
    assert selector.fit(X, Y).subsets_ == first
    assert repr(selector.get_params()) == before
    assert not hasattr(selector.estimator, "classes_")
    assert selector.set_params(n_features_to_select=3).fit(X, Y).history_["size"][-1] == 3


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_generators(routing):
    groups = np.arange(90) // 7
    with config_context(enable_metadata_routing=routing):
        grouped = SequentialFeatureSelector(LDA(), cv=GroupKFold(3)).fit(X, Y, groups=groups)
        generated = SequentialFeatureSelector(LDA(), cv=GroupKFold(3).split(X, Y, groups)).fit(X, Y)
    assert_same_search(grouped, generated)


def test_every_candidate_gets_the_same_unseeded_folds():
    seen = {}

    def score_subset(subset, first_row):
        seen.setdefault(subset, []).append(first_row)
        return 0.0

    SequentialFeatureSelector(LookupRegressor(score_subset), cv=KFold(5, shuffle=True)).fit(
        *make_indexed_table(4, 50)
    )
    assert len({tuple(rows) for rows in seen.values()}) == 1


@pytest.mark.parametrize("engine", ["linear", "refit"])
@pytest.mark.parametrize("scaler_is_weighted", [False, True])
@pytest.mark.parametrize("score_is_weighted", [False, True])
def test_routed_weights_go_where_they_are_requested(engine, scaler_is_weighted, score_is_weighted):
    (table, y), weights = make_regression_table(), np.arange(240) % 4
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=scaler_is_weighted)
        model = make_pipeline(scaler, Ridge(50.0).set_fit_request(sample_weight=True))
        scorer = metrics.get_scorer("r2").set_score_request(sample_weight=score_is_weighted)
        selector = SequentialFeatureSelector(
            model,
            scoring=scorer,
            n_features_to_select=1,
            engine=engine if scaler_is_weighted else "auto",
        )
        selector.fit(table, y, sample_weight=weights)
        expected = cross_val_score(
            model,
            table[:, selector.subsets_[0]],
            y,
            scoring=scorer,
            params={"sample_weight": weights},
        )
    assert_close(get_fold_scores(selector)[0], expected)


def test_weights_act_as_repeats_without_routing():
    (table, y), weights = make_regression_table(60), np.arange(60) % 3
    train, test = np.arange(40), np.arange(40, 60)
    model = make_pipeline(StandardScaler(), Ridge(50.0))
    repeated = SBS(model, 1, cv=[(train.repeat(weights[train]), test.repeat(weights[test]))]).fit(
        table, y
    )
    for engine in ("linear", "refit"):
        assert_same_search(
            SBS(model, 1, cv=[(train, test)], engine=engine).fit(table, y, sample_weight=weights),
            repeated,
        )
    with pytest.raises(ValueError, match=r"sample_weight .* does not accept it"):
        SBS(KNeighborsClassifier(), 1).fit(X, Y, sample_weight=np.ones(90))


def test_an_unsupervised_estimator_needs_no_y():
    model = KMeans(2, n_init=1, random_state=0)
    selector = SequentialFeatureSelector(model, n_features_to_select=1, cv=2).fit(X)
    assert selector.scores_ == pytest.approx(
        [max(cross_val_score(model, X[:, [j]], cv=2).mean() for j in range(5))]
    )


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_in_a_pipeline_and_a_grid_search(container):
    frame = get_input("polars") if container == "polars" else pd.DataFrame(X, columns=NAMES)
    pipeline = make_pipeline(SBS(LDA(), 1), LDA()).set_output(transform=container)
    best = GridSearchCV(pipeline, {"sbs__k_features": [1, 4]}, cv=2).fit(frame, Y).best_estimator_
    chosen = best[0].transform(frame)
    assert type(chosen) is type(frame)
    assert (
        list(chosen.columns)
        == [NAMES[j] for j in best[0].indices_]
        == list(best[1].feature_names_in_)
    )


def test_a_polars_series_of_labels():
    labels = pytest.importorskip("polars").Series(Y).cast(str)
    assert_same_search(SBS(LDA(), 2).fit(X, labels), SBS(LDA(), 2).fit(X, Y))


@pytest.mark.parametrize("options", [{"fixed_features": [5]}, {"feature_groups": [[5, 6]]}])
def test_an_integer_that_is_both_a_label_and_another_index_is_refused(options):
    table, y = make_regression_table(240, 13)
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select=1, **options)
    with pytest.raises(ValueError, match="ambiguous: the column labeled 5 has index 4"):
        selector.fit(pd.DataFrame(table, columns=range(1, 14)), y)
    assert_same_search(clone(selector).fit(pd.DataFrame(table), y), selector.fit(table, y))


def test_an_integer_label_that_is_no_index_names_its_column():
    frame = pd.DataFrame(X, columns=range(2001, 2006))
    selector = SequentialFeatureSelector(LDA(), fixed_features=[2003]).fit(frame, Y)
    assert selector.subsets_[0] == (2,)


@pytest.mark.parametrize("container", [pd.DataFrame, pa.table])
@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float64])
def test_transform_keeps_large_integers(container, dtype):
    table = container({"id": 2**60 + 1 + 2**50 * np.arange(90), "other": Y.astype(dtype)})
    selector = SBS(TREE, 2).fit(table, Y)
    assert selector.transform(table).tolist()[0][0] == 2**60 + 1
    assert selector.inverse_transform(table).tolist()[0][0] == 2**60 + 1


class CategoryMeans(RegressorMixin, BaseEstimator):
    """Like LightGBM, it reads category columns without a tag that says so."""

    def fit(self, X, y):
        self.means_ = pd.Series(y, X.index).groupby(X.iloc[:, 0]).mean()
        return self

    def predict(self, X):
        is_category = X.dtypes.iloc[0] == "category"
        return self.means_.loc[X.iloc[:, 0]].to_numpy() if is_category else np.zeros(len(X))


def test_category_columns_reach_the_estimator():
    frame = pd.DataFrame({"a": X[:, 0], "kind": pd.Categorical(np.array(["x", "y", "z"])[Y])})
    selector = SequentialFeatureSelector(CategoryMeans(), n_features_to_select=1).fit(frame, Y)
    assert (selector.subsets_, selector.scores_) == ([(1,)], [1.0])
    assert list(selector.transform(frame)[:, 0]) == list(frame["kind"])


def test_a_pyarrow_table_reaches_refit_with_its_names():
    def score_by_name(model, X, y):
        return float("d" in X.column_names)

    table = get_input("pyarrow table")
    selector = SBS(TREE, 1, score_by_name).fit(table, Y)
    assert list(selector.get_feature_names_out()) == ["d"]
    with pytest.raises(ValueError, match="same order"):
        selector.transform(table.select(NAMES[::-1]))


@pytest.mark.parametrize("engine", ["linear", "refit"])
def test_routing_requests_sample_weight_by_default(engine):
    (table, y), weights = make_regression_table(), np.arange(240) % 4
    selector = SequentialFeatureSelector(Ridge(50.0), n_features_to_select=2, engine=engine)
    expected = clone(selector).fit(table, y, sample_weight=weights)
    with config_context(enable_metadata_routing=True):
        make_pipeline(selector, Ridge()).fit(table, y, sample_weight=weights)
    assert_same_search(selector, expected)


def create_pipeline(*transformers):
    return make_pipeline(ColumnTransformer(list(transformers)), RidgeClassifier())


@pytest.mark.parametrize(
    ("direction", "numeric"), [("forward", pd.Index(["a", "b"])), ("backward", slice("a", "b"))]
)
def test_a_column_transformer_skips_the_names_that_a_subset_lacks(direction, numeric):
    words = np.array(["red", "green", "blue"])
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "word": words[Y // 2], "text": words[Y % 2]})
    named = create_pipeline(
        ("scale", StandardScaler(), numeric),
        ("encode", OneHotEncoder(), ["word"]),
        ("count", CountVectorizer(), "text"),
    )
    by_dtype = create_pipeline(
        ("scale", StandardScaler(), make_column_selector(dtype_include="number")),
        ("encode", OneHotEncoder(), make_column_selector(dtype_exclude="number")),
    )
    options = {"n_features_to_select": 2, "direction": direction, "cv": 2}
    actual = SequentialFeatureSelector(named, **options).fit(frame, Y)
    assert_same_search(actual, SequentialFeatureSelector(by_dtype, **options).fit(frame, Y))
    assert named[0].transformers[1][2] == ["word"]


def test_a_column_transformer_still_refuses_an_unknown_name():
    with pytest.raises(ValueError, match="Every candidate failed"):
        SBS(create_pipeline(("scale", StandardScaler(), ["a", "z"])), 4).fit(get_input("arrow"), Y)


@pytest.mark.parametrize("columns", [[0, 1], slice(0, 2), [True, True, False, False, False]])
def test_a_column_transformer_by_position_fails_with_the_remedy(columns):
    with pytest.raises(ValueError, match=r"'scale' selects columns by position.*by name"):
        SBS(create_pipeline(("scale", StandardScaler(), columns)), 2).fit(X, Y)


def test_a_column_transformer_may_use_the_positions_of_leading_fixed_columns():
    pipeline = create_pipeline(("scale", StandardScaler(), [0, 1]))
    selector = SequentialFeatureSelector(pipeline, fixed_features=[0, 1], n_features_to_select=2)
    assert selector.fit(X, Y).scores_ == [pytest.approx(cross_val_score(pipeline, X, Y).mean())]
