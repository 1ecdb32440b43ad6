"""Show lines of the real source. They are found by anchors, so a lesson cannot quote stale code."""

import textwrap
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def find_once(text: str, anchor: str, where: str) -> int:
    """Return the offset of an anchor that must occur exactly once."""
    if (count := text.count(anchor)) != 1:
        raise LookupError(f"{anchor!r} occurs {count} times in {where}, but must occur once.")
    return text.index(anchor)


def show(path: str, first: str, last: str | None = None) -> None:
    """Print a file from the line that holds `first` to the next one that holds `last`.

    With no `last`, it prints the block that `first` opens: the lines indented deeper than it, and
    the closing brace. Comment lines just above come along.
    """
    text = (REPOSITORY / path).read_text(encoding="utf-8")
    lines = text.splitlines()
    offset = find_once(text, first, path)
    start = text.count("\n", 0, offset)
    if last is None:
        end = _end_of_block(lines, start)
    elif last in text[offset:]:
        end = text.count("\n", 0, text.index(last, offset))
    else:
        raise LookupError(f"{last!r} does not follow {first!r} in {path}.")
    while start and lines[start - 1].lstrip().startswith(("//", "# ", "template")):
        start -= 1

    print(path)
    excerpt = textwrap.dedent("\n".join(lines[start : end + 1]))
    for number, line in enumerate(excerpt.splitlines(), start + 1):
        print(f"{number:4} | {line}".rstrip())


def _end_of_block(lines: list[str], start: int) -> int:
    end = start
    for index in range(start + 1, len(lines)):
        line = lines[index]
        if not line.strip() or line.startswith(("#pragma", "#if", "#endif")):
            continue
        if _indent(line) <= _indent(lines[start]):
            return index if line.lstrip().startswith("}") else end
        end = index
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
