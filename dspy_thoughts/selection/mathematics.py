"""Whether two formulas in LaTeX are equal, by `math-verify`."""

import logging
import math
import re
import threading
from functools import lru_cache
from itertools import accumulate

# Its time limit needs the main thread, so it gets only formulas that are quick to work out.
LONGEST, DEEPEST, MOST_VARIABLES = 120, 5, 4
# Of all the exponents multiplied.
HIGHEST_POWER, HIGHEST_POWER_OF_A_BRACKET = 200, 8
QUICK_COMMANDS = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|cdot|times|div|pm|left|right|infty|cup|in|[lg]eq?|ln|log|sin|cos|tan|theta|alpha|beta"
    r"|(?:begin|end)\{[pb]matrix\})(?![a-zA-Z])|\\[\\{}]"
)
POWER = re.compile(r"\^\s*(?:\{-?(\d{1,3}|[a-z])\}|(\d{1,3}|[a-z]))(?![\d^])")

_parsing = threading.Lock()  # Its parser keeps state between calls.


def same_formula(a: str, b: str) -> bool:
    """Only where one is in LaTeX: the plain `3 + 4` may well be asked for as an expression, and is not 7."""
    return bool(re.search(r"[\\^]", a + b)) and _is_quick(a) and _is_quick(b) and _verify(a, b)


def _is_quick(formula: str) -> bool:
    if len(formula) > LONGEST:
        return False
    powers = ["".join(found) for found in POWER.findall(formula)]
    rest = POWER.sub(" ", QUICK_COMMANDS.sub(" ", formula))
    highest = math.prod(max(1, int(power)) if power.isdecimal() else 2 for power in powers)
    return (
        highest <= (HIGHEST_POWER_OF_A_BRACKET if re.search(r"[)}\]]\s*\^", formula) else HIGHEST_POWER)
        and max(accumulate((sign in "([{") - (sign in ")]}") for sign in formula), default=0) <= DEEPEST
        and len(set(re.findall("[a-zA-Z]", rest))) <= MOST_VARIABLES
        and not re.search(r"[\\^!]|\*\s*\*|[a-zA-Z]{4}|\d[eE][-+]?\d", rest)
    )


@lru_cache(maxsize=4096)
def _verify(a: str, b: str) -> bool:
    with _parsing:
        import math_verify  # It takes a second, which most programs need never spend.

        logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that it has no time limit.
        config = [math_verify.LatexExtractionConfig()]
        one, other = (math_verify.parse(f"${text}$", config, parsing_timeout=None) for text in (a, b))
        return all(math_verify.verify(*pair, 9, timeout_seconds=None) for pair in ((one, other), (other, one)))
