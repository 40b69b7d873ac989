"""What has changed in a long text, word by word."""

import re
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Literal, NamedTuple

LONG = 8  # words. A shorter text is shown whole, before and after.
MOST_PAIRS = 250_000  # of words. Comparing can cost their number, so a larger change is shown as one replacement.


class Piece(NamedTuple):
    kind: Literal["same", "removed", "added"]
    text: str


def word_by_word(before: str, after: str) -> list[Piece] | None:
    if min(len(before.split()), len(after.split())) < LONG:
        return None
    old, new = (re.findall(r"\s+|\S+", text) for text in (before, after))
    start = _common_length(old, new)
    end = _common_length(old[start:][::-1], new[start:][::-1])
    pieces = [
        Piece("same", "".join(old[:start])),
        *_compared(old[start : len(old) - end], new[start : len(new) - end]),
        Piece("same", "".join(old[len(old) - end :])),
    ]
    return [piece for piece in pieces if piece.text]


def _common_length(one: list[str], other: list[str]) -> int:
    return sum(1 for _pair in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _compared(old: list[str], new: list[str]) -> list[Piece]:
    if len(old) * len(new) > 4 * MOST_PAIRS:  # every second item is a space
        return [Piece("removed", "".join(old)), Piece("added", "".join(new))]
    pieces = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(str.isspace, old, new).get_opcodes():
        removed, added = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        pieces += [Piece("same", added)] if kind == "equal" else [Piece("removed", removed), Piece("added", added)]
    return pieces
