"""The manual's Python examples run, on a scripted model, and its reference has every setting."""

import re
from pathlib import Path

import dspy
import pytest

from dspy_thoughts import CompactAdapter
from dspy_thoughts.modules.methods import METHODS
from players import adds_up, reasons
from scripted import scripted

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    ("page", "script"), [("methods", reasons), ("architecture", reasons), ("tuning", adds_up(0.3))]
)
def test_a_pages_examples_run(page, script, workdir):
    blocks, names = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL), {}
    with dspy.context(lm=scripted(script), adapter=CompactAdapter()):
        exec("\n".join(blocks), names)
        program = names.get("tuned") or names["tot"]
        assert program(question="1 + 2").search.calls


def test_the_reference_explains_every_setting():
    reference = (DOCS / "reference.md").read_text()
    settings = {name for module in METHODS.values() for name in module.settings_type.model_fields}
    assert not [name for name in settings if f"| `{name}` |" not in reference]
