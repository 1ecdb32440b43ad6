"""The usual mistakes after the sums are finished. Each is a description and a way to finish."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from tiletwin.reference.arithmetic.epilogue import Epilogue
from tiletwin.reference.base.arrays import to_numpy
from tiletwin.reference.base.element_types import FLOAT32, Array, DType, narrow
from tiletwin.reference.base.ieee import fma
from tiletwin.testing.mistakes import casts

# Has the arguments of `Epilogue.apply`: the epilogue, the sums and the scales of a's rows.
Finish: TypeAlias = Callable[[Epilogue, Array], Array]

_ABSENT: dict[str, Any] = {"scale": None, "bias": None, "relu": False, "residual": None}


def epilogue_mistakes(right: Epilogue, out_type: DType) -> Iterator[tuple[str, Epilogue, Finish]]:
    """Yield each mistake that this epilogue leaves room for."""
    steps = [name for name in _ABSENT if getattr(right, name) is not None]
    steps = [name for name in steps if name != "relu" or right.relu]
    for name in steps:
        without = replace(right, **{name: _ABSENT[name]})
        yield f"the epilogue's {name} is left out", without, Epilogue.apply
    if len(steps) > 1:
        yield "the whole epilogue is left out", Epilogue(), Epilogue.apply
    for first, second in pairwise(steps):
        swapped = [{first: second, second: first}.get(name, name) for name in steps]
        yield (
            f"the {second} comes before the {first}",
            right,
            partial(_one_by_one, swapped, FLOAT32),
        )
    if steps and out_type != FLOAT32:
        text = f"rounded to {out_type} before the epilogue"
        yield f"the sums are {text}", right, partial(_rounded_first, out_type)
        if len(steps) > 1:
            text += " and after each of its steps, as separate kernels do"
            yield f"the sums are {text}", right, partial(_one_by_one, steps, out_type)
    if right.scale is None:
        return
    if right.bias is not None:
        yield "the scale and the bias are one fused multiply-add", right, _fused
    scale = _float32(right.scale)
    with np.errstate(all="ignore"):
        inverse = np.asarray(1 / scale)
    for text, wrong in (("inverted", inverse), *casts(scale)):
        yield f"the epilogue's scale is {text}", replace(right, scale=wrong), Epilogue.apply


def _float32(x: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(to_numpy(x) if hasattr(x, "shape") else x, FLOAT32)


def _one_by_one(steps: list[str], dtype: DType, epilogue: Epilogue, sums: Array) -> Array:
    values = sums
    for name in steps:
        step = Epilogue(**{name: getattr(epilogue, name)})
        values = step.apply(narrow(values, dtype).astype(FLOAT32))
    return values


def _rounded_first(dtype: DType, epilogue: Epilogue, sums: Array) -> Array:
    return epilogue.apply(narrow(sums, dtype).astype(FLOAT32))


def _fused(epilogue: Epilogue, sums: Array) -> Array:
    with np.errstate(all="ignore"):
        values = fma(sums, _float32(epilogue.scale), _float32(epilogue.bias))
    return replace(epilogue, scale=None, bias=None).apply(values)
