"""A checkpoint file, which searches in several threads, processes or hosts may share."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLease
from sklearn.utils import check_random_state

from gpudr._selection.checkpoint.schema import (
    CHECKPOINT_FORMAT,
    Document,
    NewerFormatError,
    SearchRecord,
    decode_document,
    decode_record,
    encode_document,
    encode_record,
    get_progress,
)
from gpudr._selection.tuning import (
    CHECKPOINT_BYTES_PER_SECOND,
    LOCK_POLL_SECONDS,
    MIN_SAVE_DELAY_SECONDS,
)


class CheckpointFile:
    """The searches stored at `path`. Opening creates a missing file, and changes no other."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self._next_save_time = 0.0
        self._path = Path(path).resolve()  # so that a symlink's target is replaced, not the link
        if not self._path.parent.is_dir():
            raise FileNotFoundError(f"The directory of checkpoint={self.name!r} does not exist.")
        if self._path.exists() and not self._path.is_file():  # a save would replace it
            raise ValueError(f"checkpoint={self.name!r} exists, and is not a regular file.")
        if (document := self._read_document()) is None:
            with self._create_lock():  # concurrent searches must agree on the seed
                if (document := self._read_document()) is None:
                    document = Document(int(check_random_state(None).randint(2**31 - 1)), {})
                    self._write_document(document)
        self.seed = document.seed
        with self.report_invalid_content():
            self.records = {key: decode_record(value) for key, value in document.records.items()}

    def is_save_due(self) -> bool:
        """Return whether enough time has passed since the last save, given the file's size."""
        return time.perf_counter() >= self._next_save_time

    def save_record(self, key: str, record: SearchRecord) -> None:
        """Store `record` under `key`, unless a concurrent run of it has got further."""
        encoded = encode_record(record)
        with self._create_lock():
            document = self._read_document() or Document(self.seed, {})
            with self.report_invalid_content():
                stored = document.records.get(key)
                if stored and get_progress(stored) > get_progress(encoded):
                    return
            document.records[key] = encoded
            self._write_document(document)

    @contextmanager
    def report_invalid_content(self) -> Iterator[None]:
        """Turn an error about the file's content into one that names the file."""
        try:
            yield
        except NewerFormatError as error:
            raise ValueError(
                f"{self.name} has checkpoint format {error}, but this gpudr reads formats up to "
                f"{CHECKPOINT_FORMAT}. Upgrade gpudr."
            ) from None
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{self.name} is not a valid gpudr checkpoint ({type(error).__name__}: {error}). "
                "Delete it, or pass another path."
            ) from None

    def _create_lock(self) -> SoftFileLease:
        """Return a lock that leaves no file behind, and expires if its holder is killed."""
        return SoftFileLease(f"{self._path}.gpudr-lock", poll_interval=LOCK_POLL_SECONDS)

    def _read_document(self) -> Document | None:
        """Return None for a missing or empty file. Writes are atomic, so this needs no lock."""
        with suppress(FileNotFoundError), self.report_invalid_content():
            if content := self._path.read_bytes():
                return decode_document(json.loads(content))
        return None

    def _write_document(self, document: Document) -> None:
        # The name is fixed, so the next save removes what a killed process left.
        temporary = Path(f"{self._path}.gpudr-tmp")
        content = json.dumps(encode_document(document))
        try:
            temporary.unlink(missing_ok=True)
            with temporary.open("x") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(self._path, temporary)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(self._path)
        finally:
            temporary.unlink(missing_ok=True)
        if (delay := len(content) / CHECKPOINT_BYTES_PER_SECOND) > MIN_SAVE_DELAY_SECONDS:
            self._next_save_time = time.perf_counter() + delay
