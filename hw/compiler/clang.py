"""The clang inside the `ziglang` wheel, for machines that have no NVRTC, such as a Mac.

It makes PTX for the simulator, and no machine code. Where a kernel leaves a choice to the compiler,
such as whether to fuse a multiply and an add, it may choose otherwise than NVRTC. Ours leave none.
"""

import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from tiletwin.hw.compiler.standard_headers import CLANG_PRELUDE, PRELUDE, clang_headers
from tiletwin.hw.compiler.unit import DEFINES, MAIN, Unit, quote
from tiletwin.hw.errors import CompileError, UnavailableError
from tiletwin.hw.program.source import as_bytes

_OPTIONS = (
    *("-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "--cuda-path=nowhere"),
    *(
        "-std=c++20",
        "-O3",
        "-S",
        "-emit-llvm",
        "-nostdinc",
        "-fno-exceptions",
        "-fno-color-diagnostics",
    ),
    "-fno-strict-aliasing",  # kernels read any type through any pointer, and nvcc lets them
    "-fwrapv",  # clang would widen an index that overflows, and so hide the fault
    "-gline-directives-only",
    "-fdebug-compilation-dir=.",
    "-Wuninitialized",
    "-Wno-unknown-cuda-version",
    "-Wno-unknown-pragmas",
    "-Wno-pass-failed",  # a loop that cannot be unrolled
    "-Wno-c++11-narrowing",  # nvcc takes `int x{threadIdx.x}`
    "-D__CUDACC_RTC__",  # it guards host code, which we cannot compile either
    *("-include", CLANG_PRELUDE, "-include", DEFINES, "-include", PRELUDE),
    # libc++ wants these from its build. They leave it <type_traits> and <limits>.
    "-D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
    "-D_LIBCPP_ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
    "-D_LIBCPP_ABI_VERSION=1",
    "-D_LIBCPP_ABI_NAMESPACE=__1",
)
_PTX_OPTIONS = (
    *("-x", "ir", "--target=nvptx64-nvidia-cuda", "--cuda-path=nowhere", "-O3", "-S"),
    *("-ffp-contract=fast", "-Xclang", "-disable-llvm-passes"),  # the first run has optimised it
)
_NEEDS_NVRTC = (
    "\nThis machine compiles with clang, which lacks NVIDIA's headers and their library of maths. "
    "mma.h, cooperative_groups.h, cuda_fp8.h, CUB and most of libcu++ need NVRTC."
)
_MISSING = re.compile(r"file not found|undeclared identifier|unknown type name")
_POINTER = (
    r"(ptr(?: addrspace\(\d\))?)[^,%@]* align (?:16|32|64|128|256|512|1024)\b[^,%@]* ([%@][^,]+)"
)
_COPY = re.compile(
    rf"(?:tail )?call void @llvm\.memcpy\S*\({_POINTER}, {_POINTER}, i64 (16|32|64), i1 false\)"
    r"(?: #\d+)?(, !dbg !\d+)?.*"
)
_FILE = re.compile(r"^[ \t]*\.file\s.*\n", re.MULTILINE)
# As in: .loc 2 7 3 // wrappers.h:7:3 @[ kernel.cu:20:5 ]
_LOC = re.compile(r"^[ \t]*\.loc\s.*?// (.*)$", re.MULTILINE)
_PLACE = re.compile(r"(.+?):(\d+)(?::(\d+))?(?: @\[ |$)")


class Clang:
    """Compiles to PTX, for a target such as `compute_90a`."""

    def __init__(self) -> None:
        try:
            wheel = metadata.distribution("ziglang")
        except metadata.PackageNotFoundError:
            raise UnavailableError("For clang, run `pip install 'tiletwin[clang]'`.") from None
        self._folder = Path(str(wheel.locate_file("ziglang")))
        self.name = f"clang from ziglang {wheel.version}"

    @property
    def identity(self) -> object:
        return self.name, _OPTIONS, _PTX_OPTIONS, clang_headers()

    def compile(self, unit: Unit, target: str) -> dict[str, bytes]:
        if not target.startswith("compute_"):
            raise UnavailableError("machine code needs NVRTC, and this machine has only clang.")
        arch = target.replace("compute_", "sm_")
        clang = [str(self._folder / ("zig.exe" if sys.platform == "win32" else "zig")), "clang"]
        version = f"--cuda-feature=+ptx{90 if arch.startswith('sm_110') else 88}"
        command = [
            *(*clang, *_OPTIONS, f"--cuda-gpu-arch={arch}", version),
            *("-I.", "-isystem", str(self._folder / "lib" / "libcxx" / "include")),
            *(MAIN, "-o", "-"),
        ]
        with tempfile.TemporaryDirectory() as scratch:
            # A macro may name a header such as "../x.h", which must not leave the scratch folder.
            files = clang_headers() | unit.files
            folder = Path(scratch, *["up"] * max(name.count("..") for name in files))
            for name, text in files.items():
                if not Path(name).anchor:
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(as_bytes(text))
            done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        log = done.stderr
        if not done.returncode:
            command = [*clang, *_PTX_OPTIONS, f"-march={arch}", version, "-", "-o", "-"]
            code = as_bytes(with_wide_copies(done.stdout.decode(errors="surrogateescape")))
            done = subprocess.run(command, input=code, capture_output=True, check=False)
        if done.returncode:
            said = done.stderr.decode(errors="replace").replace(MAIN, unit.name).rstrip()
            advice = _NEEDS_NVRTC if _MISSING.search(said) else ""
            raise CompileError(f"{unit.name} does not compile for {target}:\n{said}{advice}")
        ptx = with_callers(done.stdout.decode(errors="surrogateescape"))
        return {"ptx": as_bytes(ptx), "cubin": b"", "log": log}


def with_wide_copies(code: str) -> str:
    """Make LLVM's code copy a struct such as float4 in 16-byte accesses, as NVRTC does.

    LLVM would use 8 bytes at a time, with bank conflicts and traffic that the kernel does not have.
    """

    def load_and_store(match: re.Match[str]) -> str:
        to_type, to, from_type, source, size, line = match.groups("")
        vector, value = f"<{int(size) // 4} x i32>", f"%tiletwin.copy.{match.start()}"
        return (
            f"{value} = load {vector}, {from_type} {source}, align 16{line}\n"
            f"  store {vector} {value}, {to_type} {to}, align 16{line}"
        )

    return _COPY.sub(load_and_store, code)


def with_callers(ptx: str) -> str:
    """Move the callers of inlined code from clang's comments into the line table.

    A finding inside a wrapper can then name the kernel's own line, as it does with NVRTC.
    """
    numbers: dict[str, int] = {}

    def directives(match: re.Match[str]) -> str:
        lines, caller = [], ""
        for file, line, column in reversed(_PLACE.findall(match[1].rstrip(" ]"))):
            place = f"{numbers.setdefault(file, len(numbers) + 1)} {line} {column or 0}"
            lines.append(f"\t.loc\t{place}{caller}")
            caller = f", function_name $L__inlined, inlined_at {place}"
        return "\n".join(lines)

    ptx = _LOC.sub(directives, _FILE.sub("", ptx))
    table = "".join(f'\t.file\t{number} "{quote(file)}"\n' for file, number in numbers.items())
    return f"{ptx}{table}\t.section\t.debug_str\n\t{{\n$L__inlined:\n.b8 0\n\t}}\n"
