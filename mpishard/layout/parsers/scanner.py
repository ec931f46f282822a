"""Compiler text as tokens, with errors that point into it. XLA's and MLIR's parsers share this."""

import re
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, TypeVar

from mpishard.errors import ShardingError

T = TypeVar("T")

MOST_CHARACTERS = 1_000_000
MOST_DEVICES = 65_536
MOST_DIMENSIONS = 32
MOST_DIGITS = 18  # So that every number fits an int64.

_TOKEN = re.compile(
    r"""
      (?P<blank>    [\s\ufeff\u200b]+ | //[^\r\n]* | /\*.*?\*/ )
    | (?P<string>   "(?:[^"\\]|\\.)*+" )
    | (?P<symbol>   @(?:[\w.$-]+ | "(?:[^"\\]|\\.)*+") )
    | (?P<unclosed> " | /\* )
    | (?P<number>   [0-9]+ )
    | (?P<value>    %[\w.$\#-]+ )
    | (?P<word>     x(?=[0-9]) | [\#!]?[A-Za-z_][\w.$-]* )  # A lone x separates the sizes in 2x3.
    | (?P<mark>     . )
    """,
    re.VERBOSE | re.DOTALL,
)
_LINE_END = re.compile(r"\r\n?|\n")
_SHARDY = re.compile(r"#?(xla\.)?sdy\.")

# In a quoted attribute, quotes are \22 or \", and what was escaped before is escaped twice.
_ESCAPE = re.compile(
    r"""(?P<quote>\\22|\\") | \\(?:\\|5C)(?:\\(?:\\|5C|22|"))? | \\(?:[0-9A-F]{2}|.)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int


class Scanner:
    """A cursor over the tokens of a text. `usage` is the advice where an error has none better."""

    def __init__(self, text: Any, language: str, usage: str) -> None:
        if not isinstance(text, str):
            raise ShardingError(
                f"{language} text must be a str, not {type(text).__name__}.\n"
                "Decode bytes first, and read a file with Path(name).read_text()."
            )
        if len(text) > MOST_CHARACTERS:
            raise ShardingError(
                f"{language} text may have at most {MOST_CHARACTERS:,} characters, but this has "
                f"{len(text):,}.\nPaste only the line that has the sharding."
            )
        self._text, self._language, self._usage = text, language, usage
        self._scan(text, 0)

    def _scan(self, piece: str, offset: int) -> None:
        self.tokens: list[Token] = []
        self.cursor = 0
        for match in _TOKEN.finditer(piece):
            if match.lastgroup == "blank":
                continue
            token = Token(str(match.lastgroup), match[0], offset + match.start())
            if token.kind == "unclosed":
                what = "string" if token.text == '"' else "comment"
                raise self.error(f"this {what} is never closed", "Paste all of the line.", token)
            self.tokens.append(token)
        self._end = Token("end", "", offset + len(piece.rstrip()))

    def enter_string(self) -> None:
        """Go on inside the next token, a string, and forget the text around it."""
        string = self.peek()
        # Escapes become blanks of the same width, so that errors still point to the right column.
        inside = _ESCAPE.sub(
            lambda match: ('"' if match["quote"] else "").ljust(len(match[0])), string.text[1:-1]
        )
        self._scan(inside, string.start + 1)

    def peek(self, ahead: int = 0) -> Token:
        return self.token(self.cursor + ahead)

    def token(self, index: int) -> Token:
        return self.tokens[index] if 0 <= index < len(self.tokens) else self._end

    def find(self, *texts: str) -> list[int]:
        """The index of every token that is one of these."""
        return [index for index, token in enumerate(self.tokens) if token.text in texts]

    def take(self) -> Token:
        self.cursor += 1
        return self.peek(-1)

    def accept(self, *texts: str) -> bool:
        found = self.peek().text in texts
        self.cursor += found
        return found

    def expect(self, *texts: str) -> None:
        """Step over these tokens, one after another."""
        for text in texts:
            if not self.accept(text):
                raise self.unexpected(repr(text))

    def at_new_line(self) -> bool:
        """Whether the line of the last token has no more."""
        after = self.peek()
        return after.kind == "end" or bool(
            _LINE_END.search(self._text, self.peek(-1).start, after.start)
        )

    def number(self, what: str, least: int = 0) -> int:
        token = self.peek()
        if token.kind == "value" or token.text == "?":
            form = "a %value" if token.kind == "value" else "dynamic ('?')"
            raise self.error(
                f"{what} is {form}, which is known only when the compiled program runs",
                "Write the number in its place.",
            )
        if token.kind != "number":
            raise self.unexpected(f"{what} (a whole number of at least {least})")
        if len(token.text) > MOST_DIGITS:
            raise self.error(f"{what} has {len(token.text):,} digits; the limit is {MOST_DIGITS}")
        if int(token.text) < least:
            raise self.error(f"{what} must be at least {least}, but is {token.text}")
        return int(self.take().text)

    def separated(self, item: Callable[[], T], most: int, separator: str = ",") -> list[T]:
        """One item or more."""
        items = [item()]
        while self.accept(separator):
            if len(items) == most:
                raise self.error(f"this list is longer than the limit of {most:,} entries")
            items.append(item())
        return items

    def bracketed(
        self, item: Callable[[], T], most: int = MOST_DIMENSIONS, brackets: str = "[]"
    ) -> list[T]:
        """Any number of items, between brackets."""
        opening, closing = brackets[0], brackets[1]
        self.expect(opening)
        items = [] if self.peek().text == closing else self.separated(item, most)
        if not self.accept(closing):
            raise self.unexpected(f"',' or {closing!r}")
        return items

    def skip_group(self, brackets: str) -> None:
        """Step over brackets and all that they hold, however deep they nest."""
        opening, closing = brackets[0], brackets[1]
        first, depth = self.peek(), 1
        self.expect(opening)
        while depth:
            token = self.take()
            if token.kind == "end":
                raise self.error(f"this {opening!r} is never closed", f"Add {closing!r}.", first)
            depth += (token.text == opening) - (token.text == closing)

    def device_count(self, sizes: list[int], at: Token) -> int:
        if prod(sizes) > MOST_DEVICES:
            raise self.error(
                f"these sizes make more devices than the limit of {MOST_DEVICES:,}",
                "Build a larger layout with Mesh(...) and Sharding(...).",
                at,
            )
        return prod(sizes)

    def only(self, indices: list[int], what: str) -> int:
        """The one index, where a second would leave it open which is meant."""
        if len(indices) > 1:
            raise self.error(
                f"the text has {len(indices)} {what}s, and this is the second",
                f"Paste only the {what} that you mean.",
                self.token(indices[1]),
            )
        return indices[0]

    def refuse_shardy(self) -> None:
        for token in self.tokens:
            if _SHARDY.match(token.text.lstrip('"')):
                raise self.error(
                    "Shardy (sdy) text is not supported",
                    'Name the same axes yourself: [{"y", "x"}, {}] is '
                    "Sharding(mesh, ('y', 'x'), None, cuts='ceil').",
                    token,
                )

    def unexpected(self, wanted: str, advice: str = "") -> ShardingError:
        token = self.peek()
        found = "the text ends" if token.kind == "end" else f"found {shortened(token.text)!r}"
        return self.error(f"expected {wanted}, but {found}", advice)

    def error(self, cause: str, advice: str = "", at: Token | None = None) -> ShardingError:
        """An error that shows the place of a token, by default the next."""
        start = (at or self.peek()).start
        *earlier, before = _LINE_END.split(self._text[:start].removeprefix("\ufeff"))
        after = _LINE_END.split(self._text[start : start + 40])[0]
        lead = before if len(before) <= 50 else "..." + before[-47:]
        return ShardingError(
            f"{self._language} text, line {len(earlier) + 1}, column {len(before) + 1}: {cause}.\n"
            f"    {_printable(lead + after)}\n    {' ' * len(lead)}^\n"
            f"{advice or self._usage}"
        )


def shortened(text: str) -> str:
    return text if len(text) <= 40 else text[:37] + "..."


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
