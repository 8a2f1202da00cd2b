"""A cache whose entries go when their keys are freed."""

import functools
import operator
import weakref
from typing import Any


class WeakCache(dict[weakref.ref[Any], dict[Any, Any]]):
    """A dictionary for each key that is alive.

    `weakref.WeakKeyDictionary` runs Python code as a key is freed, and a Ctrl-C that arrives there is lost.
    """

    def of(self, key: object) -> dict[Any, Any]:
        if (known := self.get(weakref.ref(key))) is not None:
            return known
        forget = functools.partial(
            operator.delitem, weakref.proxy(self)
        )  # a proxy, so that there is no cycle
        return self.setdefault(weakref.ref(key, forget), {})
