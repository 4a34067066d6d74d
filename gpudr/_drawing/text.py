"""The display of users' names."""

from typing import Any

PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # names may contain "$"
MAX_NAME_LENGTH = 28  # longer names would crowd out the axes


def truncate_name(name: object) -> str:
    text = str(name)
    return text if len(text) <= MAX_NAME_LENGTH else text[: MAX_NAME_LENGTH - 1] + "…"
