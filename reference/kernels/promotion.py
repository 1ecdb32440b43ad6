"""When FP8 sums are promoted: moved out of the tensor core, and added on in full float32."""

from typing import Protocol

from tiletwin.reference.base.element_types import FP8_TYPES, DType

PROMOTION_INTERVAL = 128  # of K


class _Request(Protocol):
    """A problem, or a config that is planned without one."""

    @property
    def a_type(self) -> DType: ...
    @property
    def use_fast_accum(self) -> bool | None: ...


def promotes(instruction: str, request: _Request) -> bool:
    """FP8 is promoted unless the sums are to be fast. By default only wgmma's are not."""
    fast = instruction != "wgmma" if request.use_fast_accum is None else request.use_fast_accum
    return request.a_type in FP8_TYPES and not fast
