"""Quicker forms of two standard tools, for the objects that every call of a decoder makes."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dataclasses import replace
    from functools import cached_property
else:

    def replace(record: Any, /, **changes: Any) -> Any:
        """`dataclasses.replace` but quicker, for a class whose `__init__` only assigns."""
        other, state = object.__new__(type(record)), record.__dict__ | changes
        if not state.keys() <= (fields := record.__dataclass_fields__).keys():
            # What was cached may not hold for the new values.
            state = {name: state[name] for name in state if name in fields}
        object.__setattr__(other, "__dict__", state)
        return other

    class cached_property(functools.cached_property):
        """Python 3.11's has one lock for all instances, so chunks would wait for each other."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


__all__ = ["cached_property", "replace"]
