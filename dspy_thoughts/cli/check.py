"""`thoughts check`."""

from typing import Annotated

from typer import Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working


def check(
    model: Annotated[str, Option(help="A DSPy model string, or local/<hub id or folder>.")],
    api_base: o.ApiBase = None,
    prices: o.Prices = None,
    as_json: o.Json = False,
) -> None:
    """Test which features a model supports, and show the fallback for the others. Makes about ten short requests."""
    with working():
        from dspy_thoughts.cli.resolve import set_prices
        from dspy_thoughts.eval.model_check import check_model
        from dspy_thoughts.lm.models import make_lm

        set_prices(prices, lm := make_lm(model, api_base))
        found = check_model(lm)
    return show_json(found) if as_json else show(found)
