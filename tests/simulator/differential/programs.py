"""Random kernels in CUDA C++ and in Triton, each fixed by its seed.

A kernel takes one array of each type, [2 * ROWS, LANES], then a count and a float32. It reads the
first ROWS rows and writes the others. `$f` in a template stands for any expression of type f.
"""

import random
import re

ROWS, LANES = 3, 64
TYPES = {"f": "float", "d": "double", "h": "__half", "b": "__nv_bfloat16", "i": "int"}
CUDA_HEADER = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
TRITON_HEADER = "import triton\nimport triton.language as tl\n"
TRITON_HEADER += "from triton.language.extra import libdevice\n"


def sums_and_products(t):
    shapes = ["$ + $", "$ - $", "$ * $", "$ * $", "$ * $ + $", "$ - $ * $", "$ * $ - $ * $", "- $"]
    return [f"({shape})".replace("$", f"${t}") for shape in shapes]


def calls(names, *arguments):
    return [f"{name}({', '.join(arguments)})" for name in names.split()]


def cuda_halves(t, to):
    return [
        f"(${t} / ${t})",
        *calls("hexp hexp2 hlog hlog2 hsin hcos hsqrt hrsqrt hrcp htanh __habs hrint", f"${t}"),
        *calls("__hmax __hmin __hadd_sat __hmul_rn", f"${t}", f"${t}"),
        *calls("__hfma __hfma_relu", f"${t}", f"${t}", f"${t}"),
        *calls(f"__float2{to} __float2{to}_rz __float2{to}_ru", "$f"),
        f"__double2{to}($d)",
        f"__int2{to}_rn($i)",
        *calls(f"__low2{to} __high2{to}", f"${t.upper()}") * 3,
    ]


# For each type, its common expressions and its rarer ones. H and B are the packed pairs.
CUDA = {
    "f": (
        [*sums_and_products("f"), "($f * scale)", "($f / $f)", "($? ? $f : $f)"],
        [
            *calls("sinf cosf tanf expf exp2f exp10f logf log2f log1pf expm1f tanhf erff", "$f"),
            *calls("sqrtf rsqrtf cbrtf asinf atanf sinhf erfcf lgammaf sinpif normcdff", "$f"),
            *calls("floorf rintf roundf fabsf __saturatef __frcp_rn __fsqrt_rd __frsqrt_rn", "$f"),
            *calls("__sinf __cosf __tanf __expf __logf __log2f __exp10f", "$f") * 2,
            *calls("powf atan2f fmodf hypotf fmaxf fminf __powf __fmul_rn __fadd_rz", "$f", "$f"),
            *calls("__fdividef", "$f", "$f") * 5,
            *calls("fmaf __fmaf_ru", "$f", "$f", "$f"),
            *calls("float", "$d") + calls("float", "$h") + calls("float", "$b"),
            *calls("float __uint2float_rz", "$i"),
        ],
    ),
    "d": (
        [*sums_and_products("d"), "($d / $d)", "double($f)"],
        [
            *calls("sin cos exp log sqrt rsqrt tanh erf atan cbrt floor fabs log1p", "$d"),
            *calls("pow fmax hypot __dmul_rz __dadd_ru", "$d", "$d"),
            "fma($d, $d, $d)",
            "double($i)",
            "double((long long)$i * $i)",
        ],
    ),
    "h": (sums_and_products("h"), cuda_halves("h", "half")),
    "b": (sums_and_products("b"), cuda_halves("b", "bfloat16")),
    "H": (sums_and_products("H"), ["h2exp2($H)", "__lowhigh2highlow($H)", "__hmax2($H, $H)"]),
    "B": (sums_and_products("B"), ["h2exp($B)", "__lowhigh2highlow($B)", "__hmin2($B, $B)"]),
    "i": (
        [f"int(unsigned($i) {op} unsigned($i))" for op in "+-*^&|"],
        [
            *(f"($i {op} (($i & 1023) + 1))" for op in "/%"),
            *(f"int({kind}($i) >> ($i & 31))" for kind in ("int", "unsigned")),
            *calls("__popc __clz __ffs (int)__brev (short)", "$i"),
            *calls("min max __mulhi __mul24 (int)__vaddus4", "$i", "$i"),
            "(int)__byte_perm($i, $i, $i)",
            "int(((unsigned long long)$i << 20) / (unsigned($i) | 1ull))",
            *calls("__float2int_rn __float2int_rz (int)__float2uint_ru", "$f"),
            "__double2int_rd($d)",
            "__half2int_rn($h)",
            "int($?)",
        ],
    ),
    "?": (["($f < $f)", "($i & 1)", "($d >= $d)", "(t < n)"], ["($h > $h)", "isnan($f)"]),
}
CUDA_CONSTANTS = {"f": "{}f", "d": "{}", "h": "__half({}f)", "b": "__nv_bfloat16({}f)"}
CUDA_PAIRS = {"H": "__halves2half2($h, $h)", "B": "__halves2bfloat162($b, $b)"}

TRITON_TYPES = {"f": "float32", "d": "float64", "h": "float16", "b": "bfloat16", "i": "int32"}
TRITON = {
    "f": (
        [*sums_and_products("f"), "($f * scale)", "($f / $f)", "tl.where($?, $f, $f)"],
        [
            *calls("tl.exp tl.exp2 tl.log tl.log2 tl.sqrt tl.rsqrt tl.sigmoid tl.sin", "$f"),
            *calls("tl.erf tl.abs tl.floor tl.sqrt_rn libdevice.tanh libdevice.fast_expf", "$f"),
            *calls("tl.maximum tl.div_rn libdevice.pow", "$f", "$f"),
            *["($f - tl.sum($f, 0) / n)", "($f / tl.max($f, 0))", "tl.cumsum($f, 0)"] * 3,
            *(f"${t}.to(tl.float32)" for t in "dhbi"),
        ],
    ),
    "d": (sums_and_products("d"), ["($d / $d)", "tl.exp($d)", "$f.to(tl.float64)"]),
    "h": (sums_and_products("h"), ["$f.to(tl.float16)", "tl.where($?, $h, $h)"]),
    "b": (sums_and_products("b"), ["$f.to(tl.bfloat16)", "tl.abs($b)"]),
    "i": ([f"($i {op} $i)" for op in "+-*^&"], ["($i // (($i & 63) + 1))", "($i + tl.sum($i, 0))"]),
    "?": (["($f < $f)", "(t < n)"], ["($i > $i)"]),
}
NUMBERS = (0.5, 2.0, 1.0, -1.0, 3.0, 0.1, 1e-5, 0.7978845, 0.044715, 127.0, 0.25, -2.5)


class Writer:
    """Writes expressions over the variables f0, f1, ..., mostly of two of the types."""

    def __init__(self, seed, templates):
        self.rng, self.templates = random.Random(seed), templates
        self.types = self.rng.choices("ffffdhhbbi", k=2)
        self.used = set()

    def variable(self, type=None):
        name = f"{type or self.rng.choice(self.types)}{self.rng.randrange(ROWS)}"
        self.used.add(name)
        return name

    def expression(self, type, depth=2):
        rng, is_cuda = self.rng, self.templates is CUDA
        if type != "?" and (depth <= 0 or rng.random() < 0.15):
            if type in CUDA_PAIRS:
                return self.fill(CUDA_PAIRS[type], 0)
            if type == "i" or rng.random() < 0.85:
                return self.variable(type)
            spelled = f"tl.full(({LANES},), {{}}, tl.{TRITON_TYPES[type]})"
            return (CUDA_CONSTANTS[type] if is_cuda else spelled).format(rng.choice(NUMBERS))
        return self.fill(rng.choice(self.templates[type][rng.random() < 0.3]), depth - 1)

    def fill(self, template, depth=1):
        def part(found):
            return self.expression(found[1], depth - (self.rng.random() < 0.4))

        return re.sub(r"\$(.)", part, template)

    def assignment(self):
        name = self.variable()
        value = self.expression(name[0])
        return f"{name} = {name} + {value}" if self.rng.random() < 0.3 else f"{name} = {value}"

    def places(self):
        """Each variable in use, with the pointers from which it is read and to which it goes."""
        for name in sorted(self.used):
            rows = int(name[1]), int(name[1]) + ROWS
            yield name, *(f"{name[0]}_in + {row * LANES} + t" for row in rows)


def cuda_kernel(seed):
    writer = Writer(seed, CUDA)
    rng = writer.rng

    def statements(count, is_converged):
        return " ".join(statement(is_converged) for _ in range(count))

    def statement(is_converged):
        kind, name = rng.randrange(12 if is_converged else 7), writer.variable()
        if kind == 6:
            branches = (statements(rng.randint(least, 1), False) for least in (1, 0))
            return "if ({}) {{ {} }} else {{ {} }}".format(writer.fill("$?"), *branches)
        if kind in (7, 8):
            trips = rng.choice(["3", "n / 16", "(t & 3)"])
            return f"for (int k = 0; k < {trips}; ++k) {{ {statements(1, False)} }}"
        if kind in (9, 10):
            mode, value = rng.choice(["_xor", "_down", "_up", ""]), writer.expression(name[0], 1)
            return f"{name} = {name} + __shfl{mode}_sync(~0u, {value}, {rng.choice([1, 4, 16])});"
        if kind == 11:
            return (
                f"{{ __shared__ {TYPES[name[0]]} s[{LANES}]; s[t] = {writer.expression(name[0])}; "
                f"__syncthreads(); {name} = s[(t + {rng.randrange(LANES)}) % {LANES}]; }}"
            )
        return f"{writer.assignment()};"

    body = [statement(True) for _ in range(rng.randint(2, 5))]
    arrays = ", ".join(f"{name}* {type}_in" for type, name in TYPES.items())
    return "\n".join(
        [
            f'extern "C" __global__ void k{seed}({arrays}, int n, float scale) {{',
            "int t = threadIdx.x;",
            *(f"{TYPES[name[0]]} {name} = *({source});" for name, source, _ in writer.places()),
            *body,
            *(f"*({target}) = {name};" for name, _, target in writer.places()),
            "}\n",
        ]
    )


def triton_kernel(seed):
    writer = Writer(seed, TRITON)
    rng, body = writer.rng, []
    for _ in range(rng.randint(2, 5)):
        head = rng.choice([""] * 6 + ["for k in range(n // 16): ", "if n > 8: "])
        if rng.random() < 0.15:  # a masked load in the middle of the arithmetic
            name = writer.variable()
            body.append(f"{name} += tl.load({name[0]}_in + t, mask=t < n, other=0)")
        body.append(head + writer.assignment())
    mask = rng.choice(["", ", mask=t < n"])
    lines = [
        f"t = tl.arange(0, {LANES})",
        *(f"{name} = tl.load({source})" for name, source, _ in writer.places()),
        *body,
        *(f"tl.store({target}, {name}{mask})" for name, _, target in writer.places()),
    ]
    head = f"@triton.jit\ndef k{seed}({', '.join(f'{type}_in' for type in TYPES)}, n, scale):"
    return "\n    ".join([head, *lines]) + "\n"
