"""Kubernetes quantities, parsed exactly and in bounded time."""

import re
from fractions import Fraction
from functools import lru_cache

from qgpu.model.errors import InvalidInput, quoted

MAX_LENGTH = 64

_SUFFIXES: dict[str, Fraction] = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,2})|([a-zA-Z]{0,2}))", re.ASCII)


@lru_cache(maxsize=1024, typed=True)
def parse_quantity(value: str | int | float) -> Fraction:
    text = str(value).strip()
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if match is None or (match[2] is None and match[3] not in _SUFFIXES):
        raise InvalidInput(f"{quoted(value)} is not a quantity; write a plain number such as 20 or 4096")
    return Fraction(match[1]) * (_SUFFIXES[match[3]] if match[2] is None else Fraction(10) ** int(match[2]))
