"""Draw docs/images/speed.png from the first table of docs/performance.md.

python -m scripts.draw_speed
"""

import re
from pathlib import Path

from tiletwin.pictures import canvas

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    page = (DOCS / "performance.md").read_text(encoding="utf-8").replace("`", "")
    table = page[page.index("| Work | Peer |") :].split("\n\n")[0]
    rows = re.findall(r"^\| (.+) \| (.+) \| ([\d.]+) \| ([\d.]+) \| \w+ \|$", table, re.MULTILINE)
    names = [work for work, *_ in rows]
    means, worst = ([float(row[column]) for row in rows] for column in (2, 3))

    picture = canvas.new_picture(5.6)
    (axes,) = canvas.panels(picture)
    bars = axes.barh(names, means, 0.7, color=canvas.SKY, label="mean")
    axes.bar_label(bars, [f"{mean}× {peer}" for _, peer, mean, _ in rows], padding=5)
    axes.plot(worst, names, "|", color="black", markersize=10, mew=1.5, label="worst shape")
    axes.axvline(1, color="gray", linewidth=0.8, zorder=0)
    axes.set_xlim(0, 1.95 * max(means))
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.legend(frameon=False)
    axes.set_xlabel("speed as a multiple of the peer's, on an H100 80GB HBM3")
    picture.savefig(DOCS / "images" / "speed.png")


if __name__ == "__main__":
    main()
