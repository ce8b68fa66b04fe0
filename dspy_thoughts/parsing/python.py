"""Parse Python from any thread."""

import ast
from contextlib import suppress
from typing import Any

RETRIES = 5


def parse_python(source: str, mode: str = "exec") -> Any:
    """Python 3.11's parser raises `SystemError` if another thread enters it meanwhile, as DSPy's own code may."""
    for _ in range(RETRIES):
        with suppress(SystemError):
            return ast.parse(source, mode=mode)
    return ast.parse(source, mode=mode)
