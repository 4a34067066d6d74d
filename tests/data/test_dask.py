"""Dask input, on the synchronous scheduler and on a cluster of two worker processes."""

import os
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

from backends import as_array, get_backend_name, is_on_backend
from cluster import start_local_cluster
from gpudr import LDA, PCA
from support import assert_close, assert_equal
from tables import assert_same_model, compute_svd_axes, make_labeled, make_with_singular_values

MODELS = (PCA(3, standardize=True), LDA(), LDA(shrinkage="auto"))
CHUNKINGS = ((100, 6), (70, 2), ((1, 0, 150, 149), (5, 1)))


@pytest.fixture
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def drop_chunk_sizes(array):
    return array[da.ones(len(array), dtype=bool, chunks=array.chunks[:1])]


def record_reads(X, reads):
    def read_chunk(chunk):
        reads.append(len(chunk))
        return chunk

    return X.map_blocks(read_chunk, meta=X._meta)


@pytest.mark.usefixtures("synchronous_scheduler")
class TestSynchronousScheduler:
    @pytest.mark.parametrize("model", MODELS, ids=repr)
    @pytest.mark.parametrize("chunks", CHUNKINGS)
    @pytest.mark.parametrize("has_known_sizes", [True, False])
    def test_any_chunking_matches_the_in_memory_fit(self, model, chunks, has_known_sizes):
        X, y = make_labeled(300, 6)
        X, y, weights = X[np.argsort(y)] + 1e6, np.sort(y), np.arange(300) % 3
        chunked = da.from_array(X, chunks)
        labels = da.from_array(y, chunked.chunks[:1])
        if not has_known_sizes:
            chunked, labels = drop_chunk_sizes(chunked), drop_chunk_sizes(labels)
        expected = clone(model).fit(X, y, weights)
        assert_same_model(clone(model).fit(chunked, labels, weights), expected, X)
        assert_same_model(clone(model).fit(chunked, labels), clone(model).fit(X, y), X)
        assert_close(expected.transform(chunked), expected.transform(X), atol=1e-9)
        assert_close(expected.score(chunked, labels), expected.score(X, y))

    def test_cupy_or_numpy_chunks(self, xp):
        if get_backend_name(xp) not in ("numpy", "cupy"):
            pytest.skip(f"Dask does not hold {get_backend_name(xp)} arrays")
        X, y = make_labeled(300, 6)
        chunked = da.from_array(as_array(xp, X), (70, 4), asarray=False)
        lda = LDA().fit(chunked, y)
        assert is_on_backend(xp, lda.coef_)
        assert is_on_backend(xp, lda.predict(chunked).compute())
        assert_same_model(lda, LDA().fit(X, y), as_array(xp, X))

    def test_misaligned_labels_and_scalar_weight(self):
        X, y = make_labeled(300, 6)
        names = np.array(["a", "b", "c"])[y]
        lda = LDA().fit(da.from_array(X, 100), da.from_array(names, 77), sample_weight=2)
        assert_same_model(lda, LDA().fit(X, y), X)

    @pytest.mark.parametrize("model", [PCA(), LDA()], ids=repr)
    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    @pytest.mark.parametrize("has_known_sizes", [True, False])
    def test_well_conditioned_data_needs_one_pass(self, model, dtype, has_known_sizes):
        (X, y), reads = make_labeled(300, 6), []
        chunked, labels = (
            record_reads(da.from_array(X.astype(dtype), 50), reads),
            da.from_array(y, 50),
        )
        if not has_known_sizes:
            chunked, labels = drop_chunk_sizes(chunked), drop_chunk_sizes(labels)
        clone(model).fit(chunked, labels)
        assert sum(reads) == 300

    @pytest.mark.parametrize("n_classes", [2, 3])
    @pytest.mark.parametrize("labels", [[3, 7, 9], ["x", "y", "z"]])
    def test_results_stay_lazy(self, n_classes, labels):
        (X, y), reads = make_labeled(300, 6, n_classes), []
        X = X.astype("float32")
        pca, lda = PCA(6).fit(X), LDA().fit(X, np.array(labels)[y])
        chunked = record_reads(da.from_array(X, (100, 4)), reads)
        calls = (pca.transform, pca.inverse_transform, pca.score_samples, lda.transform)
        for call in (*calls, lda.decision_function, lda.predict_proba, lda.predict):
            reads.clear()
            lazy, expected = call(chunked), call(X)
            assert not reads
            assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
            if call == lda.predict:
                assert_equal(lazy, expected)
            else:
                assert_close(lazy, expected, 1e-4, 1e-4)

    def test_small_variances_trigger_a_second_pass(self):
        X = make_with_singular_values(300, 6, np.geomspace(1, 1e-8, 6))
        assert_close(
            PCA().fit(da.from_array(X, 50)).explained_variance_, compute_svd_axes(X)[0], 1e-6, 0
        )

    @pytest.mark.parametrize("model", [PCA(3), LDA(shrinkage=0.1)], ids=repr)
    def test_wide_sparse_and_batched(self, model):
        X, y = make_labeled(20, 40)
        expected = clone(model).fit(X, y)
        chunked = da.from_array(X, (8, 40))
        assert_same_model(clone(model).fit(chunked, da.from_array(y, 8)), expected, X)
        assert_same_model(clone(model).partial_fit(chunked, y), expected, X)
        sparse = drop_chunk_sizes(chunked).map_blocks(scipy.sparse.csr_matrix)
        assert_same_model(
            clone(model).fit(sparse, drop_chunk_sizes(da.from_array(y, 8))), expected, X
        )

    @pytest.mark.parametrize("label_dtype", ["int64", "str", "category"])
    @pytest.mark.parametrize("is_frame", [True, False])
    def test_series_as_labels_and_weights(self, label_dtype, is_frame):
        X, y = make_labeled(300, 3)
        labels = y if label_dtype == "int64" else np.array(["a", "b", "c"])[y]
        frame = pd.DataFrame(X, columns=["x0", "x1", "x2"]).assign(y=labels, weight=1 + y % 2)
        chunked = dd.from_pandas(frame.astype({"y": label_dtype}), npartitions=4)
        features = chunked[["x0", "x1", "x2"]] if is_frame else da.from_array(X, 70)
        actual = LDA().fit(features, chunked["y"], chunked["weight"])
        assert_equal(actual.classes_, np.unique(labels))
        assert_close(actual.coef_, LDA().fit(X, labels, 1 + y % 2).coef_)

    @pytest.mark.parametrize("model", [PCA(), LDA()], ids=repr)
    def test_verbose_counts_chunks_and_reads_them_once(self, capsys, model):
        (X, y), reads = make_labeled(300, 6), []
        chunked = record_reads(da.from_array(X, 50), reads)
        clone(model).fit(chunked, y)
        assert capsys.readouterr() == ("", "")
        reads.clear()
        actual = clone(model).set_params(verbose=1).fit(chunked, y)
        assert "6/6" in capsys.readouterr().err
        assert sum(reads) == 300
        assert_same_model(actual, clone(model).fit(X, y), X)

    def test_invalid_input_errors_name_the_cause(self):
        X, y = make_labeled(300, 6)
        with pytest.raises(ValueError, match="300 rows"):
            LDA().fit(da.from_array(X, 100), y[1:])
        chunked = da.from_array(X, 100)
        with pytest.raises(ValueError, match="no rows"):
            PCA().fit(chunked[chunked[:, 0] > 1e9])
        X[250, 4] = np.inf
        with pytest.raises(ValueError, match="infinity in column 4"):
            PCA().fit(da.from_array(X, 100))


def test_cluster_results_survive_a_worker_failure(tmp_path, capsys):
    X, y = make_labeled(4000, 6)
    chunked, marker = da.from_array(X, (250, 3)), str(tmp_path / "died")

    def exit_once(chunk, block_id=None):
        if block_id == (9, 0) and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return chunk

    with start_local_cluster():
        for model in MODELS:
            actual = clone(model).fit(chunked, da.from_array(y, 250))
            assert_same_model(actual, clone(model).fit(X, y), chunked)
        assert_equal(actual.predict(chunked), actual.predict(X))
        recovered = PCA(3, verbose=1).fit(chunked.map_blocks(exit_once, meta=chunked._meta))
    assert Path(marker).exists()
    assert "16/16" in capsys.readouterr().err
    assert_same_model(recovered, PCA(3).fit(X), X)


def test_masked_chunks_raise():
    X = np.random.default_rng(0).normal(size=(40, 3))
    masked = da.ma.masked_equal(da.from_array(X, (10, 3)), X[25, 1])
    with pytest.raises(ValueError, match="masked entries in column 1"):
        PCA().fit(masked)
    with pytest.raises(ValueError, match="masked entries in column 1"):
        PCA().fit(X).transform(masked).compute()


def test_wide_array_of_unknown_length():
    X = np.random.default_rng(0).normal(size=(12, 60_000))
    chunked, y = da.from_array(X, (6, -1)), np.arange(12) % 2
    unknown = chunked[chunked[:, 0] > -9]
    assert_close(PCA(2).fit(unknown).explained_variance_, PCA(2).fit(X).explained_variance_)
    assert_close(LDA(shrinkage=0.5).fit(unknown, y).coef_, LDA(shrinkage=0.5).fit(X, y).coef_, 1e-7)
