"""The SVM engine against scikit-learn's selector, whose time is estimated from sampled fits."""

from functools import partial

from sklearn.datasets import load_digits, make_regression
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR

from benchmarks.data import make_classification_data
from benchmarks.runner import Case, Suite, Timed, time_call
from gpudr import SequentialFeatureSelector


def build_case(name, estimator, data, direction, n_steps, floor=None, cv=5):
    """Time the first `n_steps` steps. The peer's time is extrapolated from one candidate."""
    (X, y), n_features = data, data[0].shape[1]
    size = n_steps if direction == "forward" else n_features - n_steps
    selector = SequentialFeatureSelector(
        estimator, n_features_to_select=size, direction=direction, cv=cv
    )

    def estimate_peer():
        subset = list(selector.subsets_[-1])
        score, seconds = time_call(
            lambda: cross_val_score(estimator, X[:, subset], y, cv=cv).mean()
        )
        return Timed(score, seconds * sum(range(n_features - n_steps + 1, n_features + 1)))

    return Case(
        f"{name}, {direction}, {n_steps} of {n_features} features",
        lambda: selector.fit(X, y).scores_[-1],
        {"scikit-learn (estimated)": estimate_peer},
        lambda ours, theirs: abs(ours - theirs),
        tolerance=0.002,
        floor=floor,
    )


def iter_cases():
    two, three = make_classification_data(2_500, 30, 2), make_classification_data(2_500, 30, 3)
    X, y = make_regression(2_500, 30, noise=50, random_state=0)
    for name, estimator, data in [
        ("SVC, 2,500 rows", SVC(), two),
        ("SVC, 3 weighted classes, 2,500 rows", SVC(class_weight="balanced"), three),
        ("SVC, linear, 2,500 rows", SVC(kernel="linear"), two),
        ("SVC, polynomial, 2,500 rows", SVC(kernel="poly"), two),
        ("SVR, 2,500 rows", SVR(), (X, scale(y))),
    ]:
        for direction, n_steps in [("backward", 1), ("forward", 2)]:
            yield build_case(name, estimator, data, direction, n_steps, floor=10)


def iter_other_cases():
    build = partial(build_case, direction="backward", n_steps=1)
    yield build("SVC, 10 classes, digits", SVC(), load_digits(return_X_y=True))
    yield build("SVC, 200 rows", SVC(), make_classification_data(200, 12, 3))
    yield build("SVC, 100 rows", SVC(), make_classification_data(100, 500, 2))
    yield build_case(
        "SVC, C=100, 1,000 rows", SVC(C=100), make_classification_data(1_000, 12, 2), "forward", 4
    )
    split = ShuffleSplit(1, test_size=0.2, random_state=0)
    yield build(
        "SVC, 20,000 rows, one split", SVC(), make_classification_data(20_000, 8, 2), cv=split
    )


SUITES = [
    Suite("svm", iter_cases, seconds=0.0),
    Suite("svm-other", iter_other_cases, floor=1, seconds=0.0),
]
