"""The HTML with which plans, layouts, tensors and runs show themselves in Jupyter."""

from collections.abc import Iterable
from html import escape


def html_table(title: str, header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Write a titled table, in which all text stays text.

    >>> html_table("a < b", ["x"], [[1]])
    '<p><b>a &lt; b</b></p><table><tr><th>x</th></tr><tr><td>1</td></tr></table>'
    """

    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = line("th", header) + "".join(line("td", row) for row in rows)
    return f"<p><b>{escape(title)}</b></p><table>{body}</table>"


def html_grid(title: str, rows: Iterable[Iterable[object]]) -> str:
    """Write a matrix as a table, with its rows and columns numbered."""
    numbered = [[index, *row] for index, row in enumerate(rows)]
    return html_table(title, ["", *range(len(numbered[0]) - 1)], numbered)
