"""What a blank cell means in a table of gold values."""

import dspy
import pytest
from pydantic import BaseModel

from dspy_thoughts import read_examples


class Terms(BaseModel):
    law: str


class Flat(dspy.Signature):
    text: str = dspy.InputField()
    law: str = dspy.OutputField()
    fee: int | None = dspy.OutputField()


class Nested(dspy.Signature):
    text: str = dspy.InputField()
    terms: Terms = dspy.OutputField()
    fee: int | None = dspy.OutputField()


@pytest.mark.parametrize(("signature", "column"), [(Flat, "law"), (Nested, "terms.law")])
def test_a_blank_optional_output_is_none_unless_the_whole_row_is_unlabelled(signature, column, tmp_path):
    (file := tmp_path / "gold.csv").write_text(f"text,{column},fee\na,Ohio,\nb,,5\nc,,\n")
    no_fee, no_law, unlabelled = read_examples(file, signature)
    assert no_fee.fee is None
    assert no_law.fee == 5 and "law" not in no_law
    assert not unlabelled.labels()
