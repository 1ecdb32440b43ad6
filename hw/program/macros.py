"""What a line may expand to, as in `#include STRING(tiles_##ARCH.h)`.

No `#if` is evaluated. So where a macro is defined more than once, each definition is tried.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MOST_STEPS = 50_000  # for one line: macros can be written to grow without bound

_STRING = r'"(?:\\.|[^"\\\n])*"'
_TOKEN = re.compile(rf"{_STRING}|\s*##\s*|\w+|\s+|.")
_COMMENT = re.compile(rf"({_STRING}|'(?:\\.|[^'\\\n])')|//[^\n]*|/\*.*?\*/", re.DOTALL)
_DEFINITION = re.compile(r"^[ \t\f\v]*#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?(.*)", re.MULTILINE)


class TooManyStepsError(Exception):
    """Some of a line's expansions were not found."""


class _Macro(NamedTuple):
    parameters: tuple[str, ...] | None  # None if it takes no parentheses
    body: str


class _Token(NamedTuple):
    text: str
    inside: frozenset[str] = frozenset()  # the macros that made it, which do not expand it again


def as_the_preprocessor_reads(text: str) -> str:
    """Join continued lines, and make each comment a space."""
    return _COMMENT.sub(lambda found: found[1] or " ", text.replace("\\\n", ""))


class Macros:
    """All the definitions in some texts, which have no comments or continued lines."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._definitions: dict[str, dict[_Macro, None]] = defaultdict(dict)
        for text in texts:
            for found in _DEFINITION.finditer(text):
                names = None if found[2] is None else tuple(re.findall(r"\w+|\.\.\.", found[2]))
                self._definitions[found[1]][_Macro(names, found[3].strip())] = None

    def expansions(self, line: str) -> Iterator[str]:
        r"""Yield the line once for each choice among the definitions that it meets.

        >>> text = "#define S(x) #x\n#define H(n) S(t##n.h)\n#define H(n) S(n)"
        >>> list(Macros([text]).expansions("H(64)"))
        ['"t64.h"', '"64"']
        """
        self._steps = 0
        self._untried: list[dict[str, _Macro]] = [{}]
        while self._untried:
            self._chosen = self._untried.pop()
            try:
                yield _joined(self._expand(list(map(_Token, _TOKEN.findall(line)))))
            except RecursionError:
                raise TooManyStepsError from None

    def _choose(self, name: str) -> _Macro | None:
        if name in self._definitions and name not in self._chosen:
            first, *others = self._definitions[name]
            self._untried += [self._chosen | {name: other} for other in others]
            self._chosen[name] = first
        return self._chosen.get(name)

    def _expand(self, tokens: list[_Token]) -> list[_Token]:
        done, pending = [], tokens[::-1]
        while pending:
            self._steps += 1
            if self._steps > MOST_STEPS:
                raise TooManyStepsError
            token = pending.pop()
            macro = None if token.text in token.inside else self._choose(token.text)
            arguments = _take_arguments(macro, pending) if macro else None
            if macro is None or arguments is None:
                done.append(token)
            else:
                body = reversed(self._substitute(macro.body, arguments))
                pending += [_Token(x.text, x.inside | token.inside | {token.text}) for x in body]
        return done

    def _substitute(self, body: str, arguments: dict[str, list[_Token]]) -> list[_Token]:
        words = [x.strip() or " " for x in _TOKEN.findall(re.sub(r"(?<!#)#\s+", "#", body))]
        result: list[_Token] = []
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            given = arguments.get(word)
            if word == "##" or (word == "#" and after in arguments):
                continue
            if given is None:
                tokens = [_Token(word)]
            elif before == "#":
                tokens = [_Token(f'"{_joined(given)}"')]
            else:
                tokens = (given or [_Token("")]) if "##" in (before, after) else self._expand(given)
            if before == "##" and result:
                tokens = [_Token(result.pop().text + tokens[0].text), *tokens[1:]]
            result += tokens
        return result


def _take_arguments(macro: _Macro, pending: list[_Token]) -> dict[str, list[_Token]] | None:
    """Take a call's arguments off a stack of tokens. A name with no parentheses is no call."""
    if macro.parameters is None:
        return {}
    if next((x.text for x in reversed(pending) if x.text.strip()), "") != "(":
        return None
    while pending.pop().text != "(":
        pass
    names = [name.replace("...", "__VA_ARGS__") for name in macro.parameters]
    values: list[list[_Token]] = [[]]
    depth = 0
    while pending and (depth := depth + {"(": 1, ")": -1}.get(pending[-1].text, 0)) >= 0:
        token = pending.pop()
        if token.text == "," and depth == 0 and len(values) < len(names):
            values.append([])
        elif values[-1] or token.text.strip():
            values[-1].append(token)
    del pending[-1:]
    for value in values:
        while value and not value[-1].text.strip():
            value.pop()
    return dict(zip(names, values + [[]] * len(names), strict=False))


def _joined(tokens: list[_Token]) -> str:
    return "".join(token.text for token in tokens).strip()
