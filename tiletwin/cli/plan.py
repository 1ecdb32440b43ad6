"""`tiletwin plan`: what a config would take on a GPU, or why it does not fit."""

import ast
import dataclasses
import re
from typing import Annotated, Any

import typer

from tiletwin import reference
from tiletwin.cli.display import duration
from tiletwin.planning import describe, placeholder, predicted_seconds
from tiletwin.reference import Epilogue, InvalidValueError, Quantized
from tiletwin.reference.calls.checking import check_matmul, check_swiglu
from tiletwin.reference.kernels.family import Product
from tiletwin.reference.scaling.formats import FORMATS
from tiletwin.simulator.timing.hardware import hardware_of

_CLASSES = ("MatmulConfig", "BlockScaledMatmulConfig", "FusedSwiGLUMatmulConfig")
_SYNONYMS = {"BlockScaledSmem": _CLASSES[1], "SwiGLUKernelConstants": _CLASSES[2]}


def plan(
    config: Annotated[
        str,
        typer.Argument(
            help="default, a preset such as ampere_128x128_4, tuning_config, select_config, "
            f"or one of {', '.join(_CLASSES)} to build from --set."
        ),
    ] = "default",
    shape: Annotated[str, typer.Option(help="MxNxK. For SwiGLU, N is 2H.")] = "4096x4096x4096",
    gpu: Annotated[
        str | None, typer.Option(help="A GPU or an architecture.", show_default="h100, or b200")
    ] = None,
    dtype: Annotated[str, typer.Option(help="A's element type or block format.")] = "bfloat16",
    b_dtype: Annotated[str | None, typer.Option(help="B's.", show_default="as A")] = None,
    out_dtype: Annotated[str | None, typer.Option(help="The output's element type.")] = None,
    transpose_b: Annotated[bool, typer.Option("--transpose-b", help="B is [N, K].")] = False,
    swiglu: Annotated[bool, typer.Option("--swiglu", help="Plan the fused SwiGLU.")] = False,
    time: Annotated[bool, typer.Option(help="Predict the time, which takes seconds.")] = True,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", help="FIELD=VALUE, such as block_tile_shape=64x128x32. Repeatable."),
    ] = None,
) -> None:
    """Print a config's memory map, barriers, threads, registers, waves and time. Needs no GPU.

    Example: tiletwin plan ampere_256x128_3 --gpu a100 --shape 1000x4096x4096
    """
    name = _SYNONYMS.get(config, config)
    gpu = gpu or ("b200" if name in _CLASSES[1:] else "h100")
    m, n, k = _shape(shape)
    values = dict(map(_change, changes or []))
    swiglu |= name == "FusedSwiGLUMatmulConfig"
    if kind := values.get("scaling_kind", values.get("a_type")):
        dtype = str(kind)
    b_dtype = b_dtype or values.get("b_type")
    b_dtype = str(b_dtype or ("fp8_128x128" if dtype.lower() == "fp8_1x128" else dtype))
    a, b = placeholder(dtype, (m, k)), placeholder(b_dtype, (n, k), "--b-dtype")
    transpose_b = bool(values.get("transpose_b", transpose_b or swiglu or isinstance(b, Quantized)))
    b = b if transpose_b else placeholder(b_dtype, (k, n))
    bias = placeholder("bfloat16", (n,)) if values.get("use_bias") else None
    keywords: dict[str, Any] = {
        "gpu": gpu,
        "out_dtype": values.get("c_type", out_dtype),
        "use_fast_accum": values.get("use_fast_accum"),  # it steers the default's tile
    }

    def product_for(chosen: Any) -> Product[Any]:
        if swiglu:
            return check_swiglu(a, b, bias, chosen, order="interleaved", **keywords)
        return check_matmul(a, b, chosen, transpose_b=transpose_b, **keywords)

    chosen = _build(name, values, product_for(None))
    call = product_for(chosen), a, b, Epilogue(bias=bias)
    typer.echo("\n".join(describe(*call)))
    if time:
        try:
            seconds = predicted_seconds(*call)
        except InvalidValueError as error:
            typer.echo(f"\nNo time is predicted: {error}")
            return
        caveat = "" if hardware_of(call[0].problem.gpu).calibrated else " (not calibrated)"
        rate = 2 * m * n * k / seconds / 1e12
        typer.echo(f"\nPredicted time: {duration(seconds)}, or {rate:,.1f} TFLOP/s{caveat}")


def _build(name: str, values: dict[str, Any], product: Product[Any]) -> Any:
    """Build the named config for the types of a default product, with `values` changed."""
    default = product.problem
    types: dict[str, Any] = {
        "a_type": default.a_type,
        "b_type": default.b_type,
        "c_type": default.out_type,
        "transpose_b": default.transpose_b,
    }
    kernels = reference.MatmulKernels(**types)
    if name in _CLASSES:
        kind = getattr(reference, name)
        if name != "MatmulConfig" and default.a_format and default.b_format:
            element = FORMATS[default.b_format].element
            types |= {"scaling_kind": default.a_format, "a_type": None, "b_type": element}
        return kind(**types | _known(values, kind))
    if name == "default":
        base = product.config
    elif name == "tuning_config":
        tuned = {key: values.pop(key) for key in list(values) if key.startswith("TUNE_")}
        base = kernels.tuning_config(**tuned)
    elif name == "select_config":
        base = reference.select_config(default.m, default.n, default.k, gpu=default.gpu, **types)
    elif name in kernels.presets:
        base = kernels.presets[name]
    else:
        names = ["default", *kernels.presets, "tuning_config", "select_config", *_CLASSES]
        raise InvalidValueError(f"the config is {name!r}. Use one of {', '.join(names)}.")
    return dataclasses.replace(base, **_known(values, base))


def _known(values: dict[str, Any], config: Any) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(config)]
    if unknown := [name for name in values if name not in names]:
        raise InvalidValueError(f"the config has no field {unknown[0]!r}. Use {', '.join(names)}.")
    return values


def _shape(text: str) -> tuple[int, int, int]:
    match _value(text):
        case (int(m), int(n), int(k)) if min(m, n, k) > 0 and max(m, n, k) <= 2**30:
            return m, n, k
    raise InvalidValueError(
        f"--shape is {text!r}, but must be three sizes from 1 to 2³⁰, such as 128x4096x8192."
    )


def _change(text: str) -> tuple[str, Any]:
    field, equals, value = text.partition("=")
    if not equals:
        raise InvalidValueError(
            f"--set is {text!r}, but must be FIELD=VALUE, such as num_pipeline_stages=3."
        )
    return field, _value(value)


def _value(text: str) -> Any:
    """Read 128x64 as a tuple, true as True, a Python literal as itself, and the rest as text."""
    sizes = re.split(" *[xX×] *", text)
    if len(sizes) > 1 and all(size.isdecimal() for size in sizes):
        return tuple(map(int, sizes))
    try:
        return ast.literal_eval(text.capitalize())
    except (ValueError, SyntaxError):
        return text
