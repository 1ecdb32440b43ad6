"""Streams: what each piece of a device's work is sure to follow, and the simulated time.

Work runs at once, in the order of the calls. What a GPU would leave unordered is kept here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Moment:
    """A point in a stream, as a CUDA event records it."""

    follows: Mapping["Stream", int] = field(default_factory=dict)  # the last serial of each
    seconds: float = 0.0

    def join(self, other: "Moment") -> "Moment":
        follows = dict(self.follows)
        for stream, serial in other.follows.items():
            follows[stream] = max(serial, follows.get(stream, 0))
        return Moment(follows, max(self.seconds, other.seconds))

    def is_after(self, stream: "Stream", serial: int) -> bool:
        return self.follows.get(stream, 0) >= serial


@dataclass(eq=False)
class Stream:
    """A queue of work. A blocking one takes turns with the default stream, as in CUDA."""

    name: str
    is_blocking: bool = True
    end: Moment = field(default_factory=Moment, repr=False)


class Streams:
    """The order of one device's work."""

    def __init__(self) -> None:
        self.default = Stream("the default stream")
        self.host = Moment()  # what the host has waited for, which all later work follows
        self.everything = Moment()
        self.serial = 0
        self._blocking = Moment()

    def now(self, stream: Stream) -> Moment:
        """What the stream's next piece of work will follow."""
        moment = stream.end.join(self.host)
        if stream is self.default:
            return moment.join(self._blocking)
        return moment.join(self.default.end) if stream.is_blocking else moment

    def advance(self, stream: Stream) -> Moment:
        """Add a piece of work, whose number is then `serial`. Return its end."""
        start = self.now(stream)
        self.serial += 1
        self.wait(stream, start.join(Moment({stream: self.serial})))
        return stream.end

    def wait(self, stream: Stream, moment: Moment) -> None:
        stream.end = stream.end.join(moment)
        self.everything = self.everything.join(stream.end)
        if stream.is_blocking:
            self._blocking = self._blocking.join(stream.end)
