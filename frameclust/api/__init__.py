"""The public interface: signatures, docstrings and argument validation. All computation is in the layers below."""

from frameclust.api.accessor import Accessor

__all__ = ["Accessor"]
