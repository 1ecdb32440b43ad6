"""Write the table with which `tiletwin run` starts cuRAND's XORWOW generator quickly.

The generator is linear over GF(2), so n steps of it are the polynomial x**n of one step, modulo
its characteristic polynomial. A polynomial here is an integer, with a bit for each coefficient.
"""

from pathlib import Path

TABLE = Path(__file__).parents[1] / "tiletwin/programs/cuda/native/overrides/xorwow_jumps.inc"
BITS, SUBSEQUENCE_BITS, DIGITS = 160, 67, 6


def characteristic_polynomial() -> int:
    """Find the shortest recurrence of one output bit, by Berlekamp and Massey's method."""
    state, history = [1, 0, 0, 0, 0], 0
    current, previous, length, gap = 1, 1, 0, 1
    for index in range(2 * BITS):
        t = state[0] ^ state[0] >> 2
        state = [*state[1:], (state[4] ^ state[4] << 4 ^ t ^ t << 1) % 2**32]
        history = history << 1 | state[4] & 1
        if (history & current).bit_count() % 2:
            current, before = current ^ previous << gap, current
            if 2 * length <= index:
                previous, length, gap = before, index + 1 - length, 0
        gap += 1
    return int(f"{current:0{BITS + 1}b}"[::-1], 2)


def multiply(a: int, b: int, modulus: int) -> int:
    product = 0
    for bit in reversed(range(BITS)):
        product = product << 1 ^ a * (b >> bit & 1)
        product ^= modulus * (product >> BITS)
    return product


def main() -> None:
    modulus, unit = characteristic_polynomial(), 0b10
    for _ in range(SUBSEQUENCE_BITS):
        unit = multiply(unit, unit, modulus)
    lines = ["// Written by scripts/write_xorwow_jumps.py."]
    for _ in range(DIGITS):
        power = 1
        for _ in range(16):
            words = (f"{power >> shift & 2**32 - 1:#010x}" for shift in range(0, BITS, 32))
            lines.append(f"{{{', '.join(words)}}},")
            power = multiply(power, unit, modulus)
        unit = power
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
