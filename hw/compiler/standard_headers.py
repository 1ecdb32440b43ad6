"""Stand-ins for the host's headers, which kernels include and a GPU's compiler does not have."""

from functools import cache
from pathlib import Path

PRELUDE = "tiletwin_prelude.h"
CLANG_PRELUDE = "tiletwin_builtins.h"  # what NVRTC has built in

_FOLDER = Path(__file__).parent / "headers"
# The prelude has all that a kernel uses of these.
_IN_PRELUDE = "stdio stddef stdlib string limits math time"
# A kernel's file often includes these for its host code. No kernel can use them.
_FOR_THE_HOST = (
    "iostream iomanip fstream sstream string vector map unordered_map set memory random chrono "
    "stdexcept unistd.h sys/time.h sys/types.h"
)
# libcu++ has these under `cuda::std`, for device code.
_IN_LIBCUDACXX = "array bit complex concepts functional limits numeric tuple type_traits utility"


def read_header(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def c_headers() -> dict[str, str]:
    """The text of each stand-in that any compiler can use, by the name that kernels include."""
    empty = [form.format(name) for name in _IN_PRELUDE.split() for form in ("{}.h", "c{}")]
    return {
        **dict.fromkeys([*empty, *_FOR_THE_HOST.split(), "stdbool.h", "initializer_list"], ""),
        **dict.fromkeys(
            ("stdint.h", "cstdint", "inttypes.h", "cinttypes"), read_header("stdint.cuh")
        ),
        **dict.fromkeys(("float.h", "cfloat"), read_header("float.cuh")),
        **dict.fromkeys(("assert.h", "cassert"), read_header("assert.cuh")),
        "cuda.h": read_header("driver.cuh"),
        PRELUDE: read_header("prelude.cuh"),
    }


@cache
def nvrtc_headers() -> dict[str, str]:
    forward = "#include <cuda/std/{}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
    headers = c_headers() | {name: forward.format(name) for name in _IN_LIBCUDACXX.split()}
    return headers | {"algorithm": read_header("algorithm.cuh")}


@cache
def clang_headers() -> dict[str, str]:
    """clang's wheel has none of NVIDIA's headers, so the commonest have stand-ins too."""
    halves = '#include "tiletwin_halves.h"\n'
    forward = "#include <{}>\nnamespace cuda::std {{ using namespace ::std; }}\n"
    return c_headers() | {
        **dict.fromkeys(("cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h"), ""),
        **dict.fromkeys(("cuda_fp16.h", "cuda_bf16.h"), halves),
        **{f"cuda/std/{x}": forward.format(x) for x in ("cstdint", "type_traits", "limits")},
        "tiletwin_halves.h": read_header("clang_halves.cuh"),
        "algorithm": read_header("algorithm.cuh"),
        CLANG_PRELUDE: read_header("clang_language.cuh") + read_header("clang_intrinsics.cuh"),
    }
