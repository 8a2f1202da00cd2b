"""The emulated machine: its cards, its streams, and a count of what was asked of it."""

import contextlib
import dataclasses
import functools
import threading

DEVICE_COUNT = 2
MEMORY = 2**33


class Fault(AssertionError):
    """Something that a GPU would do wrongly, or only by luck."""


@dataclasses.dataclass
class Settings:
    checked: bool = True
    seed: int = 0
    capability: int = 90
    multiprocessors: int = 4


@dataclasses.dataclass
class Activity:
    """`launches` names the raw kernels, and `routines` CuPy's own work on the device, such as `cumsum`.

    `calls` has the `(name, args, keywords)` of each function and array method, for a dry run on CuPy.
    """

    launches: list = dataclasses.field(default_factory=list)
    routines: list = dataclasses.field(default_factory=list)
    calls: list = dataclasses.field(default_factory=list)
    streams: set = dataclasses.field(default_factory=set)
    synchronisations: int = 0
    uploads: int = 0


class Current(threading.local):
    """As in CuPy, each thread has a current device, and a current stream on each device."""

    def __init__(self):
        self.device = 0
        self.streams = [[stream] for stream in DEFAULT_STREAMS]

    @property
    def stream(self):
        return self.streams[self.device][-1]


settings = Settings()
activities = []


def recorded(name):
    """Tell those who are counting of each call that succeeds."""

    def decorate(function):
        @functools.wraps(function)
        def call(*args, **keywords):
            result = function(*args, **keywords)
            for activity in activities:
                activity.calls.append((name, args, keywords))
            return result

        return call

    return decorate


@contextlib.contextmanager
def counting():
    """Gives the `Activity` of the block."""
    activities.append(Activity())
    try:
        yield activities[-1]
    finally:
        activities.pop()


def count(kind, name=None):
    for activity in activities:
        if name is None:
            setattr(activity, kind, getattr(activity, kind) + 1)
        else:
            getattr(activity, kind).append(name)
            activity.streams.add(current.stream)


class Stream:
    """Work is done at once, but `_queued` and `_finished` tell what a GPU might not have done yet."""

    _queued = _finished = 0

    def __init__(self, *, non_blocking=False):
        self.device_id = current.device
        _streams.append(self)

    def __enter__(self):
        current.streams[self.device_id].append(self)
        return self

    def __exit__(self, *error):
        current.streams[self.device_id].pop()

    def is_capturing(self):
        return False

    def synchronize(self):
        count("synchronisations")
        self._finished = self._queued


class Device:
    def __init__(self, device=None):
        self.id, self._previous = current.device if device is None else int(device), []

    def __enter__(self):
        if not 0 <= self.id < DEVICE_COUNT:
            raise Fault(f"there is no device {self.id}")
        self._previous.append(current.device)
        current.device = self.id
        return self

    def __exit__(self, *error):
        current.device = self._previous.pop()

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    @property
    def compute_capability(self):
        return str(settings.capability)

    @property
    def attributes(self):
        return {"MultiProcessorCount": settings.multiprocessors}

    def synchronize(self):
        count("synchronisations")
        for stream in _streams:
            if stream.device_id == self.id:
                stream._finished = stream._queued


def _default_stream(number):
    stream = object.__new__(Stream)
    stream.device_id = number
    return stream


DEFAULT_STREAMS = [_default_stream(number) for number in range(DEVICE_COUNT)]
_streams = list(DEFAULT_STREAMS)
current = Current()
