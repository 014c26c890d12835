"""The parts of kinems's FITS files that CASA passes over. CASA's Python need not have astropy."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.polynomial import Polynomial

_BLOCK = 2880  # bytes, of which every header and every array takes a whole number


def primary_header(path: str) -> dict[str, str]:
    return _units(path)[0][0]


def spectral_terms(path: str) -> np.ndarray:
    """A model's coefficients of ln(ν/ν₀)^k from k = 1, (term, stokes, plane, y, x); none if it is flat."""
    for cards, start in _units(path):
        if cards.get("EXTNAME") == "TERMS":
            return np.memmap(path, ">f4", "r", start, _shape(cards))
    return np.empty(0)


def taylor_term(terms: np.ndarray, order: int) -> np.ndarray:
    """tclean's coefficient of w^order, where w = (ν − ν₀)/ν₀, from those of ln(ν/ν₀)^k = ln(1 + w)^k."""
    logarithm = Polynomial([0, *((-1) ** (n + 1) / n for n in range(1, order + 1))])
    return sum((logarithm**k).coef[order] * term for k, term in enumerate(terms[:order], 1))


def _units(path: str) -> list[tuple[dict[str, str], int]]:
    """Each header's values as text, and the byte at which its array starts."""
    units, cards = [], {}
    with Path(path).open("rb") as file:
        while card := file.read(80).decode("ascii"):
            if card.strip() != "END":
                cards[card[:8].strip()] = card[10:].split(" /")[0].strip(" '")
                continue
            start = file.tell() + -file.tell() % _BLOCK
            size = int(np.prod(_shape(cards))) * abs(int(cards["BITPIX"])) // 8
            file.seek(start + size + -size % _BLOCK)
            units.append((cards, start))
            cards = {}
    return units


def _shape(cards: dict[str, str]) -> tuple[int, ...]:
    return tuple(int(cards[f"NAXIS{axis}"]) for axis in range(int(cards["NAXIS"]), 0, -1))
