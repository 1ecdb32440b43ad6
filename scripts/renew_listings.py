"""Renew the source listings that the lessons show, without running the lessons.

python -m scripts.renew_listings
"""

import ast
import contextlib
import io
import json
import re

from tutorials.course import show
from tutorials.course.notebooks import LESSONS


def listings(code: str) -> list[tuple[str, str]]:
    """Return the path and the text of each listing that a cell prints."""
    found = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "show":
            path, *anchors = map(ast.literal_eval, node.args)
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                show(path, *anchors)
            found.append((path, printed.getvalue()))
    return found


def main() -> None:
    for lesson in LESSONS:
        notebook = json.loads(lesson.read_text(encoding="utf-8"))
        for cell in notebook["cells"]:
            if cell["cell_type"] == "code" and (fresh := listings("".join(cell["source"]))):
                texts = (text for _, text in fresh)
                for output in cell["outputs"]:
                    if "text" in output:
                        text = re.sub(
                            r"^\S+\n(?: *\d+ \|.*\n)+",
                            lambda _, texts=texts: next(texts),
                            "".join(output["text"]),
                            flags=re.MULTILINE,
                        )
                        output["text"] = text.splitlines(keepends=True)
        text = json.dumps(notebook, indent=1, ensure_ascii=False)
        lesson.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
