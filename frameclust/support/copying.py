"""Shallow copies that keep an instance's cached properties."""

from typing import Any


def copy_with_attributes[Instance](instance: Instance, **changes: Any) -> Instance:
    """Copy `instance` with the attributes in `changes` replaced. No cached property may depend on them."""
    copy = object.__new__(type(instance))
    copy.__dict__.update(instance.__dict__, **changes)
    return copy
