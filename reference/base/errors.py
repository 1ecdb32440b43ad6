"""The refusals. Each message names the value, the rule that it breaks, and the fix."""


class TiletwinError(Exception):
    """The base of every error that tiletwin raises on purpose."""


class InvalidValueError(TiletwinError, ValueError):
    """A shape, name or config that cannot be used."""


class InvalidTypeError(TiletwinError, TypeError):
    """An object or an element type that cannot be used."""


class TooLargeError(TiletwinError, MemoryError):
    """An array that the call needs does not fit in the host's memory."""
