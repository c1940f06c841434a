"""Numbers as a reader sees them. A number that is absent or not finite becomes a dash."""

import math
from typing import Any

DASH = "–"


def known(value: Any) -> bool:
    """Whether `value` is a finite number."""
    return hasattr(type(value), "__round__") and math.isfinite(value)


def fixed(value: Any, decimals: int = 3, sign: str = "") -> str:
    """With so many decimals; `sign="+"` marks positive numbers too."""
    return f"{value:{sign}z,.{decimals}f}".replace("-", "−") if known(value) else DASH


def number(value: Any) -> str:
    """With at least three significant digits, and never an exponent."""
    if not known(value) or value == 0:
        return fixed(value, 0)
    return fixed(value, min(max(2 - math.floor(math.log10(abs(value))), 0), 6))


def percent(value: Any) -> str:
    """A share in whole percent, which reads 0% or 100% only where that is exact."""
    if not known(value):
        return DASH
    return "<1%" if 0 < value < 0.01 else ">99%" if 0.99 < value < 1 else f"{value:.0%}"


def p_value(value: Any) -> str:
    """A p-value to three decimals."""
    return "<0.001" if known(value) and value < 0.001 else fixed(value)
