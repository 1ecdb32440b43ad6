"""The integer helpers behind all tile arithmetic."""


def cdiv(x: int, step: int) -> int:
    """Count the steps that cover `x`.

    >>> cdiv(130, 128)
    2
    """
    return -(-x // step)


def round_up(x: int, step: int) -> int:
    """Return the least multiple of `step` that is at least `x`."""
    return cdiv(x, step) * step


def round_down(x: int, step: int) -> int:
    """Return the greatest multiple of `step` that is at most `x`."""
    return x // step * step


def spans(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into slices of `step`. The last may be shorter."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
