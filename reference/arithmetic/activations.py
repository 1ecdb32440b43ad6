"""The ways to gate, in the float32 operations that the kernels use.

Each lets a share of the gate pass, and multiplies that by the up projection.
"""

from collections.abc import Callable

import numpy as np

from tiletwin.reference.arithmetic import sfu
from tiletwin.reference.base.element_types import Array
from tiletwin.reference.base.ieee import fma

LOG2_E = np.float32(1.4426950408889634)
GPT_OSS_LIMIT = np.float32(7)

# A minimax fit of P in `_normal_cdf`, highest power first. It is within 2.3e-7 for |x| up to 14,
# beyond which the tail is zero in float32.
_TAIL = (
    *(-0.327775538, 1.8177948, -3.81854081, 3.77443647, -2.16999578),
    *(1.14246309, 0.442456335, 1.46614695, -3.32698512),
)


def silu_times(gate: Array, up: Array) -> Array:
    """gate / (1 + e^−gate) · up, as in Llama."""
    return np.asarray(gate * _falling_sigmoid(gate * -LOG2_E) * up)


def gelu_times(gate: Array, up: Array) -> Array:
    """gate · Φ(gate) · up, where Φ is the normal distribution function."""
    return np.asarray(gate * _normal_cdf(gate) * up)


def gelu_tanh_times(gate: Array, up: Array) -> Array:
    """The same with Φ(x) ≈ (1 + tanh(√(2/π) · (x + 0.044715 x³))) / 2, as in Gemma.

    That is a sigmoid, which keeps its precision in the tail, where 1 + tanh cancels.
    """
    slope = fma(gate * gate, -0.102943240, -2.30220819)  # −2 √(2/π) log₂ e · (0.044715 x² + 1)
    return np.asarray(gate * _falling_sigmoid(gate * slope) * up)


def gpt_oss_times(gate: Array, up: Array) -> Array:
    """g · sigmoid(1.702 g) · (u + 1), where g is the gate up to 7, and u is up within ±7."""
    g, u = np.minimum(gate, GPT_OSS_LIMIT), np.clip(up, -GPT_OSS_LIMIT, GPT_OSS_LIMIT)
    return np.asarray(g * _falling_sigmoid(g * np.float32(-2.45546696)) * (u + 1))  # −1.702 log₂ e


ACTIVATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "silu": silu_times,
    "gelu": gelu_times,
    "gelu_tanh": gelu_tanh_times,
    "gpt_oss": gpt_oss_times,
}


def gate_by(activation: str, gate: Array, up: Array) -> Array:
    """Apply one of the `ACTIVATIONS` to float32 arrays.

    >>> gate_by("gpt_oss", np.float32([100]), np.float32([-100])).round(2).tolist()
    [-42.0]
    """
    with np.errstate(all="ignore"):
        return ACTIVATIONS[activation](gate, up)


def _falling_sigmoid(x: Array) -> Array:
    return sfu.rcp(1 + sfu.ex2(x))


def _normal_cdf(x: Array) -> Array:
    """The tail beyond |x| is t · 2^(P(t) − x² / (2 ln 2)), where t = 1 / (1 + |x| / 4)."""
    t = sfu.rcp(fma(np.abs(x), 0.25, 1))
    power = np.full_like(t, _TAIL[0])
    for coefficient in _TAIL[1:]:
        power = fma(power, t, coefficient)
    tail = t * sfu.ex2(fma(x * x, -0.721347520, power))
    return np.where(x < 0, tail, 1 - tail)
