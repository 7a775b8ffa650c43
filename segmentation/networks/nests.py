"""Arrays or tensors in any nest of lists, dicts and named tuples."""

from collections.abc import Callable
from typing import Any


def map_nest(kind: type, change: Callable[[Any], Any], nest: Any) -> Any:
    """The same nest, with `change` applied to everything of this `kind` in it."""
    if isinstance(nest, kind):
        return change(nest)
    if isinstance(nest, dict):
        return {key: map_nest(kind, change, value) for key, value in nest.items()}
    if isinstance(nest, list | tuple):
        items = [map_nest(kind, change, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    return nest
