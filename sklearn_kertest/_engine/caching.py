"""A `cached_property` that lets threads run side by side."""

import sys
from collections.abc import Callable
from typing import Any

__all__ = ["cached_property"]

if sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property:
        """Before Python 3.12, that of functools has one lock for all instances."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self.function, self.__doc__ = function, function.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            value = vars(instance)[self.function.__name__] = self.function(instance)
            return value
