"""The JSON schema of a checkpoint. docs/checkpoints.md describes it.

The string literals here are the format: changing one needs a new `CHECKPOINT_FORMAT` and a
migration. Decoding raises ValueError, KeyError or TypeError for anything outside the schema.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

from gpudr._selection.search.base import Step
from gpudr._typing import Subset

CHECKPOINT_FORMAT = 2

type JSONObject = dict[str, Any]


class NewerFormatError(Exception):
    """The file has a later format than `CHECKPOINT_FORMAT`, which is the only argument."""


class SearchRecord(NamedTuple):
    """One stored search."""

    identity: JSONObject  # the data hash, engine and strategy, or else the hash of format 1
    model_hashes: list[str]  # of the estimator and scorer, in each state that a run left them in
    steps: list[Step]
    finished: JSONObject | None = None  # the stopping rule that ended `steps`


class Document(NamedTuple):
    """A file's content. Records stay encoded, so that saving one does not decode the others."""

    seed: int
    records: dict[str, JSONObject]


def create_identity(data_hash: str, engine_name: str, strategy: JSONObject) -> JSONObject:
    return {"data": data_hash, "engine": engine_name, "strategy": strategy}


def create_format_1_identity(search_hash: str) -> JSONObject:
    return {"format_1": search_hash}


def encode_document(document: Document) -> JSONObject:
    return {
        "gpudr_checkpoint": CHECKPOINT_FORMAT,
        "seed": document.seed,
        "searches": document.records,
    }


def decode_document(stored: JSONObject) -> Document:
    if (version := _check_count(stored["gpudr_checkpoint"])) > CHECKPOINT_FORMAT:
        raise NewerFormatError(version)
    records = _migrate_format_1(stored) if version == 1 else _check_type(stored["searches"], dict)
    return Document(_check_count(stored["seed"]), records)


def _migrate_format_1(stored: JSONObject) -> dict[str, JSONObject]:
    """Format 1 has one search. Its steps have the same keys, and two that the subsets imply."""
    identity = create_format_1_identity(_check_type(stored["search"], str))
    steps = list(map(_decode_step, stored["steps"]))
    return {"format-1": encode_record(SearchRecord(identity, [], steps))}


def encode_record(record: SearchRecord) -> JSONObject:
    return {
        "identity": record.identity,
        "models": record.model_hashes,
        "finished": record.finished,
        "steps": list(map(_encode_step, record.steps)),
    }


def decode_record(stored: JSONObject) -> SearchRecord:
    steps = list(map(_decode_step, stored["steps"]))
    if any(step.cursor is not None for step in steps[:-1]):
        raise ValueError("only the last step may have a cursor")
    return SearchRecord(
        _check_type(stored["identity"], dict),
        _check_type(stored["models"], list),
        steps,
        _check_type(stored["finished"], dict | None),
    )


def get_progress(stored: JSONObject) -> tuple[int, float]:
    """Return a key that orders the records of one search by how far they have got."""
    steps = stored["steps"]
    return len(steps), steps[-1].get("cursor", math.inf) if steps else 0


def _encode_step(step: Step) -> JSONObject:
    # JSON has no NaN or infinity.
    scores = [score if math.isfinite(score) else str(score) for score in step.scores]
    stored: JSONObject = {"subset": step.subset, "size": step.size, "scores": scores}
    if step.beam:
        stored["beam"] = step.beam
    if step.cursor is not None:
        stored["cursor"] = step.cursor
    return stored


def _decode_step(stored: JSONObject) -> Step:
    return Step(
        _decode_subset(stored["subset"]),
        _check_count(stored["size"]),
        tuple(map(float, _check_type(stored["scores"], list))),
        tuple(map(_decode_subset, stored.get("beam", ()))),
        _check_count(stored["cursor"]) if "cursor" in stored else None,
    )


def _decode_subset(stored: Any) -> Subset:
    subset = tuple(map(_check_count, _check_type(stored, list | tuple)))
    if any(first >= second for first, second in pairwise(subset)):
        raise ValueError(f"the subset {stored} is not ascending")
    return subset


def _check_count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"expected a non-negative integer, got {value!r}")
    return value


def _check_type(value: Any, expected: Any) -> Any:
    if not isinstance(value, expected):
        raise TypeError(f"unexpected value {value!r}")
    return value
