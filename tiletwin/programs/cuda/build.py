"""Build a program against the stand-in runtime, or check one that was built elsewhere."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from tiletwin.hw.compiler.cache import cached
from tiletwin.hw.program.source import INCLUDE_DIR
from tiletwin.programs.cuda.flags import NvccFlags
from tiletwin.programs.cuda.tools import NATIVE, cuda_tool, identity, run_tool, system_tool
from tiletwin.reference.base.errors import InvalidValueError
from tiletwin.reference.base.gpus import Gpu

STAND_IN = "libtiletwin_cuda.so"

_NVIDIA_NAME = re.compile(
    r"__cuda\w+|(cu|cuda|cublas|curand|cufft|cusparse|cusolver|cudnn|nccl|nvrtc)[A-Z]\w*"
)
_NVIDIA_FILE = re.compile(r"lib(cuda|cudart|cublas(Lt)?|curand|cufft|cusparse|cusolver)\.so\.\d+")
_DEFINED_IN_C = re.compile(r"^(?:unsigned|cudaError_t) (\w+)\(", re.MULTILINE)
_HEADER_SUFFIXES = (".h", ".cuh", ".hpp", ".inl", ".inc")


def advice_for(gpu: Gpu) -> str:
    """The flags that make a program which can be simulated."""
    target = gpu.arch.replace("sm_", "compute_")
    return (
        f"Build it with `nvcc -cudart shared -lineinfo -gencode arch={target},code={target}`, or "
        "give `tiletwin run` its source files."
    )


def build(
    sources: Sequence[Path], flags: NvccFlags, gpu: Gpu, answered: Collection[str], scratch: Path
) -> Path:
    """Compile and link in `scratch`, where the stand-in then lies too."""
    compiler, program = system_tool("g++"), scratch / "program"
    compiled = [_compile(source, flags.compiler, gpu, scratch) for source in sources]
    sys.stderr.write("".join(files["log"].decode() for files in compiled))

    def link() -> dict[str, bytes]:
        objects = [scratch / f"{index}.o" for index in range(len(sources))]
        for path, files in zip(objects, compiled, strict=True):
            path.write_bytes(files["object"])
        names = _nvidia_names(["--undefined-only", *objects], scratch)
        defined = _symbols(["--defined-only", *objects], scratch)
        if "main" not in defined and not flags.linker:  # a library may bring one
            raise InvalidValueError(
                f"{', '.join(map(str, sources))}: there is no main(). Add the file that has it, or "
                "check a lone kernel with `tiletwin check`."
            )
        _place_stand_in({*answered, *(names - defined)}, [], scratch)
        command: list[str | Path] = [
            compiler,
            *objects,
            "-o",
            program,
            scratch / STAND_IN,
            *flags.linker,
        ]
        run_tool([*command, "-pthread", "-ldl"], scratch, "the program does not link")
        return {path.name: path.read_bytes() for path in (program, scratch / STAND_IN)}

    digests = [hashlib.sha256(files["object"]).hexdigest() for files in compiled]
    key = ["program", digests, sorted(answered), _stand_in_texts()]
    # The user's own libraries may have changed, and we do not know where they lie.
    for name, data in (link() if flags.linker else cached(key, link)).items():
        (scratch / name).write_bytes(data)
    program.chmod(0o700)
    return program


def adopt(program: Path, gpu: Gpu, answered: Collection[str], scratch: Path) -> None:
    """Put in `scratch` the stand-in that a built program needs, under each library's name."""
    command: list[str | Path] = [
        system_tool("readelf"),
        "--wide",
        "--dynamic",
        "--section-headers",
        program,
    ]
    headers = run_tool(command, scratch, f"{program} is not a program")
    libraries = sorted({match[0] for match in _NVIDIA_FILE.finditer(headers)})
    runtime = next((name for name in libraries if "cudart" in name), None)
    if runtime is None and ".nv_fatbin" in headers:
        raise InvalidValueError(
            f"{program} has NVIDIA's runtime linked into it, which needs a real driver. "
            f"{advice_for(gpu)}"
        )
    if runtime not in (None, "libcudart.so.13"):
        raise InvalidValueError(
            f"{program} needs {runtime}, but tiletwin stands in for CUDA 13. {advice_for(gpu)}"
        )
    names = _nvidia_names(["--dynamic", "--undefined-only", program], scratch)
    usual = {"libcuda.so.1", "libcudart.so.13", "libcublas.so.13"}  # its own libraries may ask
    _place_stand_in({*answered, *names}, sorted({*libraries, *usual}), scratch)


def _symbols(arguments: Sequence[str | Path], scratch: Path) -> set[str]:
    listing = run_tool([system_tool("nm"), "--portability", *arguments], scratch, "nm failed")
    return {re.split("[ @]", line)[0] for line in listing.splitlines()}


def _nvidia_names(arguments: Sequence[str | Path], scratch: Path) -> set[str]:
    return set(filter(_NVIDIA_NAME.fullmatch, _symbols(arguments, scratch)))


def _place_stand_in(names: set[str], libraries: Sequence[str], scratch: Path) -> None:
    """It exports all that the program names, so that a call which we lack can be named too."""
    compiler, source = system_tool("g++"), NATIVE / "stand_in.cpp"
    text, fields = _stand_in_texts()
    exported = sorted(names - set(_DEFINED_IN_C.findall(text)))

    def make() -> dict[str, bytes]:
        (scratch / "names.inc").write_text("".join(f"FORWARD({name})\n" for name in exported))
        # A program asks for each library's own name as a symbol version.
        versions = scratch / "versions"
        versions.write_text("".join(f"{name} {{}};\n" for name in [STAND_IN, *libraries]))
        command: list[str | Path] = [compiler, "-std=c++17", "-shared", "-fPIC", source, "-ldl"]
        command += [f"-I{scratch}", f"-I{_runtime_headers(scratch)}", "-o", scratch / STAND_IN]
        command += ["-Xlinker", f"--version-script={versions}", f"-Wl,-soname,{STAND_IN}"]
        run_tool(command, scratch, "the stand-in for CUDA's runtime does not compile")
        return {"library": (scratch / STAND_IN).read_bytes()}

    key = ["stand-in", identity(compiler), text, fields, exported, list(libraries)]
    (scratch / STAND_IN).write_bytes(cached(key, make)["library"])
    for name in libraries:
        (scratch / name).symlink_to(STAND_IN)


def _stand_in_texts() -> list[str]:
    return [(NATIVE / x).read_text(encoding="utf-8") for x in ("stand_in.cpp", "properties.inc")]


def _runtime_headers(scratch: Path) -> str:
    """Ask nvcc, since the one on the PATH may be a script that lies apart from its toolkit."""
    plan = run_tool([cuda_tool("nvcc"), "--dryrun", "-c", "x.cu"], scratch, "nvcc does not run")
    found = re.search(r'INCLUDES="-I([^"]+)"', plan)
    return found[1] if found else "/usr/include"


def _compile(source: Path, flags: Sequence[str], gpu: Gpu, scratch: Path) -> dict[str, bytes]:
    """Compile one file, unless it was compiled before from the very same files."""
    nvcc, target = cuda_tool("nvcc"), gpu.arch.replace("sm_", "compute_")
    command = [str(nvcc), "-c", "-lineinfo", "--no-compress", "-Xcompiler", "-g1"]
    command += [f"-I{NATIVE / 'overrides'}", *flags, f"-I{INCLUDE_DIR}"]
    command += [f"-gencode=arch={target},code={target}", _as_operand(source)]
    settings = {
        name: value for name, value in os.environ.items() if re.search("^NVCC_|CPATH", name)
    }
    key: list[object] = ["object", command, os.getcwd(), settings, _headers_near(source, flags)]
    key += [identity(nvcc), identity(system_tool("g++"))]

    def make() -> dict[str, bytes]:
        made, rules = scratch / "made.o", scratch / "made.d"
        ours = ["-Xcompiler", "-idirafter", "-Xcompiler", f'"{NATIVE / "include"}"']
        log = run_tool(
            [*command, *ours, "-o", made, "-MD", "-MF", rules],
            scratch,
            f"{source} does not compile",
        )
        inputs = _prerequisites(rules.read_text(errors="surrogateescape"))
        digests = json.dumps({path: _digest(path) for path in inputs})
        return {"object": made.read_bytes(), "log": log.encode(), "inputs": digests.encode()}

    return _cached_while_unchanged(key, make)


def _cached_while_unchanged(key: object, make: Callable[[], dict[str, bytes]]) -> dict[str, bytes]:
    """An entry lists its inputs. If they have changed, their new digests lead to the next entry."""
    while True:
        files = cached(key, make)
        recorded = json.loads(files["inputs"])
        present = {path: _digest(path) for path in recorded}
        if present == recorded:
            return files
        key = [key, present]


def _as_operand(path: Path) -> str:
    """nvcc passes names on through a shell, in double quotes."""
    if re.search(r'[`$"\\]', str(path)):
        raise InvalidValueError(
            f'{path} has one of ` $ " \\ in it, which nvcc cannot take. Rename it.'
        )
    return str(path)


def _headers_near(source: Path, flags: Sequence[str]) -> list[list[str]]:
    """A new header in a folder that is searched may hide the one that was used before."""
    named = [flag.removeprefix("-I") for flag in flags]
    folders = [source.parent, *(Path(name) for name in named if os.path.isdir(name))]
    return [sorted(x for x in os.listdir(at) if x.endswith(_HEADER_SUFFIXES)) for at in folders]


def _prerequisites(rule: str) -> list[str]:
    r"""Read the files that a rule of make depends on.

    >>> _prerequisites("a.o : my\\ file.cu \\\n  b.h\n")
    ['my file.cu', 'b.h']
    """
    words = re.findall(r"(?:\\ |[^\s\\])+", rule.partition(" : ")[2])
    return [word.replace("\\ ", " ") for word in words]


def _digest(path: str) -> str | None:
    with suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return None
