"""The pickle format: public class names, NumPy arrays and built-ins under fixed keys."""

from importlib import import_module
from typing import Any, ClassVar, SupportsIndex

from sklearn.base import BaseEstimator

from gpudr._backend.device import Device, to_host

PICKLE_FORMAT = 2


def create_estimator(class_name: str) -> Any:
    """Return an uninitialised instance of the public class `gpudr.<class_name>`."""
    return object.__new__(getattr(import_module("gpudr"), class_name))


# Pickles refer to this function by its exported name, so private modules may move.
create_estimator.__module__ = "gpudr"


class PicklableEstimator(BaseEstimator):
    """Store parameters and fitted attributes by their public names, and private ones by schema.

    Each subclass lists its private attributes in `_stored_attributes`, as stored key: attribute
    name. Their values are arrays, built-ins, or dictionaries of them with literal keys. The keys
    are part of the format: changing one needs a new `PICKLE_FORMAT` and a `_migrate_state` step.
    """

    _stored_attributes: ClassVar[dict[str, str]] = {}

    def _migrate_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert `state` from the earlier format `version` to `PICKLE_FORMAT`."""
        return state

    @classmethod
    def _get_schema(cls) -> dict[str, str]:
        return {
            key: name
            for base in cls.__mro__
            for key, name in vars(base).get("_stored_attributes", {}).items()
        }

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not type(self).__module__.startswith("gpudr._"):
            return super().__reduce_ex__(protocol)
        return create_estimator, (type(self).__name__,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        keys = {name: key for key, name in self._get_schema().items()}
        state = {keys.get(name, name): value for name, value in super().__getstate__().items()}
        return {**_copy_to_host(state), "_format": PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format")) > PICKLE_FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, but this gpudr reads "
                f"formats up to {PICKLE_FORMAT}. Upgrade gpudr."
            )
        if version < PICKLE_FORMAT:
            state = self._migrate_state(state, version)
        names = self._get_schema()
        super().__setstate__({names.get(key, key): value for key, value in state.items()})


def _copy_to_host(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy_to_host(item) for key, item in value.items()}
    return value if Device.of(value).is_host else to_host(value)
