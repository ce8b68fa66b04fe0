"""A task's docstring is added to the instruction of its signature."""

import dspy

import dspy_thoughts as dt
from dspy_thoughts.tasks import SqlShop
from fakes.scripted import build


def prompts_of(task, reply):
    tree = build(dt.TreeOfThoughts, task, lambda call: reply)
    tree(question="Who?")
    return [call.system for call in tree.lm.engine.calls]


def test_a_subclass_of_sql_has_both_the_schema_and_its_notes_in_every_prompt():
    class Notes(SqlShop):
        """Prices are in cents."""

    prompts = prompts_of(Notes(), "Reasoning: One table.\nSql: SELECT missing FROM nowhere")
    assert len(set(prompts)) == 2  # The generator's and the refiner's.
    assert all("CREATE TABLE" in prompt and prompt.count("Prices are in cents.") == 1 for prompt in prompts)


def test_any_task_keeps_the_instruction_of_its_signature():
    class Ask(dt.GraphTask):
        """Use surnames."""

        signature = dspy.Signature("question -> answer", "Answer in French.")

    assert "Answer in French.\nUse surnames." in prompts_of(Ask(), "Reasoning: Known.\nAnswer: Hugo")[0]
