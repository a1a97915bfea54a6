"""How shares and scores are compared."""

from typing import Final

from librt.vecs import vec

# A sum this large has no room for a fraction, so adding it rounds, with no call.
_ROUNDING: Final = 1.5 * 2.0**52


def rounded(score: float) -> float:
    """The score in whole billionths, so that floating-point noise breaks no tie."""
    return score * 1e9 + _ROUNDING - _ROUNDING


def largest(shares: vec[float]) -> float:
    most = 0.0
    for share in shares:
        most = max(most, share)
    return most
