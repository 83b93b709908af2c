"""Versioned state, stored in JSON files and in pickles.

Each saved type registers a `SavedFormat`, which converts an object to and from its *content*: a dict whose keys are
fixed by the format version, whatever the object's fields are named.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from frameclust.support.errors import FrameclustError
from frameclust.support.files import write_text_atomically
from frameclust.support.names import MISSING_NAME, normalize_name

FORMAT_VERSION = 3
_MISSING_NAME_CONTENT = {"missing_name": True}  # the string "nan" could be a name too

type PathLike = str | os.PathLike[str]
type Content = dict[str, Any]


class UnsupportedFormatError(FrameclustError):
    """An intact file or pickle that needs a newer release."""


class Serializer[Saved](Protocol):
    """A function that returns the content of an object in the current format version.

    With `lossless`, the content is for a pickle: no value is redacted, and it may hold any Python object.
    """

    def __call__(self, instance: Saved, /, *, lossless: bool) -> Content: ...


@dataclass(frozen=True)
class SavedFormat[Saved]:
    """The conversions between one saved type and its content."""

    name: str  # stored in every file and pickle
    saved_type: type[Saved]
    serialize: Serializer[Saved]
    deserialize: Callable[[Content], Saved]  # reads only the current version
    # By version: the function that converts its content to the next version. A version without one needs no change.
    migrations: Mapping[int, Callable[[Content], Content]] = field(default_factory=dict)


_FORMATS: dict[str, SavedFormat[Any]] = {}


def register_format(saved_format: SavedFormat[Any]) -> None:
    """Make the type of `saved_format` available to `save_object`, `load_object` and `pickle`."""
    _FORMATS[saved_format.name] = saved_format


def _get_format(instance: object) -> SavedFormat[Any]:
    return next(saved_format for saved_format in _FORMATS.values() if isinstance(instance, saved_format.saved_type))


class VersionedPickleMixin:
    """A base class that pickles a registered type as its versioned content, so that its fields can be renamed."""

    def __reduce__(self) -> tuple[Any, ...]:
        saved_format = _get_format(self)
        content = saved_format.serialize(self, lossless=True)
        return restore_object, (saved_format.name, FORMAT_VERSION, content)


def restore_object(format_name: str, version: int, content: Content) -> Any:
    """Migrate `content` from format `version` to the current one, and deserialize it.

    Every pickle refers to this function, so its module, name and parameters must never change.
    """
    _require_supported_version(version, f"This {format_name}")
    saved_format = _FORMATS[format_name]
    for old_version in range(version, FORMAT_VERSION):
        if old_version in saved_format.migrations:
            content = saved_format.migrations[old_version](content)
    return saved_format.deserialize(content)


def _require_supported_version(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise UnsupportedFormatError(
            f"{subject} has format version {version}, but this release reads up to {FORMAT_VERSION}. "
            "Upgrade frameclust."
        )


def save_object(instance: object, path: PathLike) -> None:
    """Write `instance` to `path` as JSON with a checksum. On failure, an existing file is left unchanged."""
    saved_format = _get_format(instance)
    content = _to_strict_json(saved_format.serialize(instance, lossless=False))
    try:
        document = {
            "format": f"frameclust.{saved_format.name}",
            "version": FORMAT_VERSION,
            "sha256": _compute_checksum(content),
            "content": content,
        }
        text = json.dumps(document)
    except TypeError as error:
        raise FrameclustError(
            f"This {saved_format.name} cannot be saved: {error}. Use strings or numbers as column names."
        ) from None
    write_text_atomically(path, text + "\n")


def load_object(path: PathLike) -> Any:
    """Read the object that `save_object` wrote to `path`, after verifying its version and checksum."""
    file_bytes = Path(path).read_bytes()
    try:
        document = json.loads(file_bytes)
        format_name = document["format"].removeprefix("frameclust.")
        _require_supported_version(document["version"], repr(os.fspath(path)))
        if document["sha256"] != _compute_checksum(document["content"]):
            raise ValueError("its content does not match its checksum")
        return restore_object(format_name, document["version"], document["content"])
    except UnsupportedFormatError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise FrameclustError(
            f"{os.fspath(path)!r} is corrupt, or was not written by frameclust ({type(error).__name__}: {error}). "
            "Restore it, or fit and save again."
        ) from None


def _to_strict_json(value: Any) -> Any:
    """Convert the arrays and tuples in `value` to lists, and infinity and NaN to strings."""
    if isinstance(value, np.ndarray | np.generic):
        has_non_finite = value.dtype.kind == "f" and not np.isfinite(value).all()
        return _to_strict_json(value.tolist()) if has_non_finite else value.tolist()
    if isinstance(value, dict):
        return {key: _to_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_strict_json(item) for item in value]
    if value is MISSING_NAME:
        return _MISSING_NAME_CONTENT
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return value


def restore_float(value: float | str) -> float:
    """Parse the string that stands for infinity or NaN in a file. Return a number unchanged."""
    return float(value) if isinstance(value, str) else value


def restore_tuples(value: Any) -> Any:
    """Convert the lists in a saved name or category back to tuples, which JSON lacks, and restore a NaN name."""
    if isinstance(value, list | tuple):
        return tuple(map(restore_tuples, value))
    if isinstance(value, dict) and value == _MISSING_NAME_CONTENT:
        return MISSING_NAME
    return normalize_name(value)


def _compute_checksum(content: Any) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
