"""What can go wrong between a kernel's source and its run on a GPU."""

from tiletwin.reference.base.errors import TiletwinError


class CompileError(TiletwinError, ValueError):
    """The compiler rejected the source. The message holds its diagnostics, with their lines."""


class UnavailableError(TiletwinError, RuntimeError):
    """This machine lacks the compiler, the driver or a GPU that the call needs."""


class DeviceError(TiletwinError, RuntimeError):
    """The driver refused a request."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The GPU has too little free memory."""


class CompilerWarning(UserWarning):
    """The compiler doubts a line of a kernel, such as one that reads an unset variable."""
