"""Triton's autotuner and benchmarks run kernels hundreds of times. Here each runs once."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
import triton
import triton.testing
from triton.runtime.autotuner import Autotuner

from tiletwin.programs.python.torch_cuda import replace
from tiletwin.programs.python.triton_driver import Driver
from tiletwin.programs.session import Session


def install(stack: ExitStack, session: Session, driver: Driver) -> None:
    device, real_bench, real_prune = session.device, Autotuner._bench, Autotuner.prune_configs
    chosen: set[object] = set()  # the autotuners whose present round has found its config

    def do_bench(
        fn: Callable[[], object],
        warmup: object = None,
        rep: object = None,
        grad_to_none: Sequence[Any] | None = None,
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
    ) -> object:
        for tensor in grad_to_none or ():
            tensor.grad = None
        start = device.record(driver.tensors.thread.stream)
        fn()
        times = [session.milliseconds(start, device.record(driver.tensors.thread.stream))]
        device.synchronize()
        session.say("do_bench runs its function once, and torch's own operations take no time.")
        return triton.testing._summarize_statistics(times, quantiles, return_mode)

    def do_bench_cudagraph(fn: Callable[[], object], *args: Any, **kwargs: Any) -> object:
        return do_bench(fn, None, *args, **kwargs)

    def prune_configs(tuner: Any, kwargs: dict[str, object]) -> object:
        chosen.discard(tuner)
        return real_prune(tuner, kwargs)

    def bench(tuner: Any, *args: object, config: object, **meta: object) -> list[float]:
        """The first config that compiles and fits wins, so that results do not hang on timing."""
        if tuner in chosen and not session.all_configs:
            return [math.inf]
        with (
            patch.object(driver, "is_rehearsing", not session.all_configs),
            patch.dict(vars(tuner), do_bench=lambda call, **_: call() or [0.0]),
        ):
            times: list[float] = real_bench(tuner, *args, config=config, **meta)
        if times[0] == 0 and tuner not in chosen:
            chosen.add(tuner)
            others = (
                "Every other was checked too."
                if session.all_configs
                else "--all-configs checks them all."
            )
            session.say(
                f"of the {len(tuner.configs)} configs of {tuner.base_fn.__name__}, the one that "
                f"runs is the first that fits: {_spelled(config)}. {others}"
            )
        return times

    replace(stack, triton.testing, do_bench=do_bench, do_bench_cudagraph=do_bench_cudagraph)
    replace(
        stack,
        Autotuner,
        _bench=bench,
        prune_configs=prune_configs,
        # A choice made here must not be kept for a real GPU.
        check_disk_cache=lambda tuner, key, configs, run: run(),
    )
    replace(stack, triton._C.libtriton.nvidia.cublas, CublasLt=_cublas(session))


def _spelled(config: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.all_kwargs().items())


def _cublas(session: Session) -> type:
    class CublasLt:
        """Triton's own wrapper, with which its tutorials check themselves. b is [N, K]."""

        def __init__(self, workspace: object) -> None:
            pass

        def matmul(self, a: Any, b: Any, c: Any) -> None:
            self.gemm(a, b, None, c, 1, 0)

        def gemm(self, a: Any, b: Any, c: Any, d: Any, alpha: float, beta: float) -> None:
            session.say("cuBLAS was not simulated: torch answered it on the CPU, in float32.")
            product = alpha * torch.mm(a.float(), b.float().T)
            d.copy_(product + beta * c.float() if beta else product)

    return CublasLt
