"""Draw the ladder's measured speeds beside the predicted ones: `python -m scripts.draw_ladder`."""

import json
import math

import numpy as np

from scripts.record_ladder import RECORDING, solutions
from tiletwin.pictures import canvas
from tutorials.ladder.grading import predict
from tutorials.ladder.steps import LADDER


def main() -> None:
    recording, kernels = json.loads(RECORDING.read_text(encoding="utf-8")), solutions()
    shape, measured = tuple(recording["shape"]), recording["seconds"]
    predicted = {name: predict(kernel, shape).seconds for name, kernel in kernels.items()}
    teraflops = 2 * math.prod(shape) / 1e12

    picture = canvas.new_picture(5.5, 8)
    (axes,) = canvas.panels(picture)
    rows = np.arange(len(kernels))
    for label, seconds, shift, colour in (
        ("measured", measured, -0.2, canvas.BLUE),
        ("predicted with no GPU", predicted, 0.2, canvas.ORANGE),
    ):
        rates = [teraflops / seconds[name] for name in kernels]
        bars = axes.barh(rows + shift, rates, height=0.4, color=colour, label=label)
        texts = [f"{rate:.0f}" if rate > 10 else f"{rate:.1f}" for rate in rates]
        axes.bar_label(bars, texts, padding=3, fontsize=8)
    cublas = teraflops / measured["cuBLAS"]
    axes.axvline(cublas, color=canvas.GREY, ls="--", zorder=0, label="cuBLAS, bfloat16")
    axes.set_yticks(rows, [kernel.step.title for kernel in kernels.values()])
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel(f"TFLOP/s at {' × '.join(map(str, shape))}, on an {recording['gpu']}")
    axes.legend(loc="upper right")
    picture.savefig(LADDER / "speeds.png", dpi=130)
    for name in kernels:
        print(f"{name:20} predicted {predicted[name] / measured[name] - 1:+.0%}")


if __name__ == "__main__":
    main()
