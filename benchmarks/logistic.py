"""The logistic engine on correlated features, and with many coefficients."""

from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.data import load_satimage, make_classification_data
from benchmarks.runner import Suite
from benchmarks.svm import build_case


def iter_cases():
    model = LogisticRegression()
    yield build_case(
        "6 classes, 6,000 rows",
        model,
        make_classification_data(6_000, 36, 6),
        "backward",
        18,
        floor=40,
    )
    if (table := load_satimage()) is not None:
        yield build_case("satimage", model, (scale(table[0]), table[1]), "backward", 18, floor=40)
    # The cases run while this generator is suspended. On one thread, wall time is CPU time.
    with threadpool_limits(1):
        name, data = "5 classes, 3,000 rows, one thread", make_classification_data(3_000, 300, 5)
        yield build_case(name, model, data, "backward", 3, floor=10)


SUITES = [Suite("logistic", iter_cases, seconds=0.0)]
