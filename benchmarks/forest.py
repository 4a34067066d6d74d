"""The forest engine against scikit-learn's selector, whose time is estimated from sampled fits.

Each search selects half of the features with 5 folds. The suite "forest-large" takes minutes.
"""

from functools import partial

from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier

from benchmarks.runner import Case, Suite, estimate_peer
from gpudr import SequentialFeatureSelector


def build_case(name, estimator, data, direction, floor=None):
    selector = SequentialFeatureSelector(estimator, direction=direction, engine="forest")
    peer = partial(estimate_peer, estimator, *data, direction)
    return Case(
        f"{name}, {direction}",
        lambda: selector.fit(*data).scores_[-1],
        {"scikit-learn (estimated)": lambda: peer(selector.subsets_)},
        lambda ours, theirs: abs(ours - theirs),
        tolerance=0.05,  # the seeds differ, and ours is the best of many candidates
        floor=floor,
    )


def iter_default_cases(data, backward_floor, forward_floor):
    name = "random forest, 100 trees, {:,}×{}".format(*data[0].shape)
    for direction, floor in (("backward", backward_floor), ("forward", forward_floor)):
        yield build_case(name, RandomForestClassifier(random_state=0), data, direction, floor)


def iter_small_cases():
    return iter_default_cases(load_breast_cancer(return_X_y=True), 100, 50)


def iter_large_cases():
    data = make_classification(5_000, 40, n_informative=13, n_redundant=0, random_state=0)
    return iter_default_cases(data, 30, 8)


def iter_other_cases():
    cancer, digits = load_breast_cancer(return_X_y=True), load_digits(return_X_y=True)
    table = [
        (
            "random forest regressor, 100 trees, 442×10",
            RandomForestRegressor(random_state=0),
            load_diabetes(return_X_y=True),
        ),
        ("extra trees, 50 trees, 569×30", ExtraTreesClassifier(50, random_state=0), cancer),
        (
            "decision tree, entropy, 10 classes, 1,797×32",
            DecisionTreeClassifier(criterion="entropy", random_state=0),
            (digits[0][:, 16:48], digits[1]),
        ),
    ]
    for name, estimator, data in table:
        for direction in ("backward", "forward"):
            yield build_case(name, estimator, data, direction)


SUITES = [
    Suite("forest", iter_small_cases),
    Suite("forest-large", iter_large_cases),
    Suite("forest-other", iter_other_cases, floor=1),
]
