"""A table's inputs, encoded once for all rounds, as long as there is memory to spare."""

from threading import Lock
from weakref import WeakKeyDictionary

from hushfed.task.data.memory import memory_limit

_MOST_BYTES, _MOST_SHARE = 500e6, 0.1  # of the machine's memory; simulated sites share both

_held: WeakKeyDictionary[object, int] = WeakKeyDictionary()
_lock = Lock()


def may_keep(owner: object, size: int) -> bool:
    """Whether `owner` may hold that many bytes. They then count until it is gone."""
    with _lock:
        _held.pop(owner, None)
        if sum(_held.values()) + size > min(_MOST_BYTES, _MOST_SHARE * memory_limit()):
            return False
        _held[owner] = size
        return True
