"""Whether two formulas in LaTeX are equal, by `math-verify`."""

import cmath
import logging
import math
import re
import threading
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

# Its time limit needs the main thread, so it gets only formulas that are quick to work out.
MAX_LENGTH, MAX_DEPTH, MAX_VARIABLES = 120, 5, 4
# Of all the exponents multiplied.
HIGHEST_POWER, HIGHEST_POWER_OF_A_BRACKET = 200, 8
QUICK_COMMANDS = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|cdot|times|div|pm|left|right|infty|cup|in|[lg]eq?|ln|log|sin|cos|tan|theta|alpha|beta"
    r"|(?:begin|end)\{[pb]matrix\})(?![a-zA-Z])|\\[\\{}]"
)
POWER = re.compile(r"\^\s*(?:\{-?(\d{1,3}|[a-z])\}|(\d{1,3}|[a-z]))(?![\d^])")
PLAIN_ROOT = re.compile(r"(?<![a-z\\])(?:sqrt|√)\(([^()]*)\)|√(\d+)")

_parsing = threading.Lock()  # Its parser keeps state between calls.


def same_formula(a: str, b: str) -> bool:
    """Only where one is in LaTeX: the plain `3 + 4` may well be asked for as an expression, and is not 7."""
    a, b = _as_latex(a), _as_latex(b)
    if not re.search(r"[\\^]", a + b) or not _is_quick(a) or not _is_quick(b):
        return False
    return _verify(a, b)


def _as_latex(formula: str) -> str:
    formula = PLAIN_ROOT.sub(lambda root: rf"\sqrt{{{root[1] or root[2]}}}", formula)
    return re.sub(r"π|(?<![a-zA-Z\\])pi\b", r"\\pi ", formula).replace("\N{MULTIPLICATION SIGN}", r"\times ")


def _is_quick(formula: str) -> bool:
    if len(formula) > MAX_LENGTH:
        return False
    powers = ["".join(found) for found in POWER.findall(formula)]
    rest = POWER.sub(" ", QUICK_COMMANDS.sub(" ", formula))
    highest = math.prod(max(1, int(power)) if power.isdecimal() else 2 for power in powers)
    return (
        highest <= (HIGHEST_POWER_OF_A_BRACKET if re.search(r"[)}\]]\s*\^", formula) else HIGHEST_POWER)
        and max(accumulate((sign in "([{") - (sign in ")]}") for sign in formula), default=0) <= MAX_DEPTH
        and len(set(re.findall("[a-zA-Z]", rest))) <= MAX_VARIABLES
        and not re.search(r"[\\^!%$]|\b(?:or|and|not|to)\b|\*\s*\*|[a-zA-Z]{4}|\d[eE][-+]?\d", rest)
    )


@lru_cache(maxsize=4096)
def _verify(a: str, b: str) -> bool:
    with _parsing:
        import math_verify  # It takes a second, which most programs need never spend.

        logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that it has no time limit.
        default = math_verify.LatexExtractionConfig()
        config = [replace(default, normalization_config=replace(default.normalization_config, units=False))]
        one, other = (math_verify.parse(f"${_keeping_case(text)}$", config, parsing_timeout=None) for text in (a, b))
        if not one or not other or not _agree_exactly(one[0], other[0]):
            return False
        return all(math_verify.verify(*pair, 9, timeout_seconds=None) for pair in ((one, other), (other, one)))


def _keeping_case(formula: str) -> str:
    """Give each capital a subscript, since the parser lowers the case of variables."""
    return re.sub(r"[A-Z]", lambda capital: f"{capital[0]}_{{0}}", formula)


def _agree_exactly(a: Any, b: Any) -> bool:
    """`math-verify` rounds, so that all tiny numbers are equal. It also lets a side of an equation stand for it."""
    if isinstance(a, str) or isinstance(b, str):
        return a == b
    if getattr(a, "is_Matrix", False) or getattr(b, "is_Matrix", False):
        return a.is_Matrix and b.is_Matrix and a.shape == b.shape and all(map(_agree_exactly, a, b))
    if not (hasattr(a, "as_real_imag") and hasattr(b, "as_real_imag")):
        if type(a) is not type(b) or len(a.args) != len(b.args):
            return False
        return all(any(_agree_exactly(own, other) for other in b.args) for own in a.args) if a.args else a == b
    point = {name: math.sqrt(n + 2) / 3 for n, name in enumerate(sorted(a.free_symbols | b.free_symbols, key=str))}
    try:
        first, second = (complex(side.evalf(30, subs=point)) for side in (a, b))
    except TypeError:
        return a == b
    return cmath.isclose(first, second, rel_tol=1e-14)
