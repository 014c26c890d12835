"""How Stokes parameters follow from correlations, with IAU signs."""

# The codes of a Measurement Set's CORR_TYPE column, and of the STOKES axis in FITS.
NAMES = ("I", "Q", "U", "V", "RR", "RL", "LR", "LL", "XX", "XY", "YX", "YY")
MS_CODES = dict(zip(NAMES, range(1, 13), strict=True))
FITS_CODES = dict(zip(NAMES, (1, 2, 3, 4, -1, -3, -4, -2, -5, -7, -8, -6), strict=True))
PARALLEL_HANDS = ("RR", "LL", "XX", "YY")
# Each correlation's place in the flattened 2 × 2 matrix of a baseline's hands.
HAND_PAIRS = dict(zip(NAMES[4:], (0, 1, 2, 3) * 2, strict=True))

CIRCULAR: dict[str, dict[str, complex]] = {
    "I": {"RR": 0.5, "LL": 0.5},
    "Q": {"RL": 0.5, "LR": 0.5},
    "U": {"RL": -0.5j, "LR": 0.5j},
    "V": {"RR": 0.5, "LL": -0.5},
}
LINEAR: dict[str, dict[str, complex]] = {
    "I": {"XX": 0.5, "YY": 0.5},
    "Q": {"XX": 0.5, "YY": -0.5},
    "U": {"XY": 0.5, "YX": 0.5},
    "V": {"XY": -0.5j, "YX": 0.5j},
}


def recipe(parameter: str, correlations: tuple[str, ...]) -> dict[int, complex] | None:
    """The factor for each correlation, by index, whose sum is `parameter`; None if one is missing."""
    for terms in ({parameter: 1 + 0j}, CIRCULAR.get(parameter), LINEAR.get(parameter)):
        if terms and set(terms) <= set(correlations):
            return {correlations.index(name): factor for name, factor in terms.items()}
    return None


def stokes_factors(correlation: str) -> list[complex]:
    """The factors on I, Q, U and V whose sum is `correlation`; zeros for one that is not known."""
    terms = LINEAR if "X" in correlation or "Y" in correlation else CIRCULAR
    return [
        (name == correlation) + 2 * complex(terms[name].get(correlation, 0)).conjugate() for name in "IQUV"
    ]
