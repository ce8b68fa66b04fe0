"""How many problems a task invents for a tuning."""

from dspy_thoughts import TreeOfThoughts
from dspy_thoughts.cli.problems import splits
from dspy_thoughts.search.tasks import TreeTask

UNASKED = {"train": None, "val": None, "test": None}


class Count(TreeTask):
    signature = "number: int -> answer"

    def start(self, number):
        return number

    def step(self, state, thought):
        return state + 1

    def done(self, state):
        return True

    def invent(self, rng):
        return {"number": rng.randrange(10**6)}


class CountWithMoves(Count):
    def moves(self, state):
        return ["add 1"]


def test_a_task_invents_enough_problems_to_validate_on_and_with_listed_moves_to_train_on():
    proposed, listed = (splits(TreeOfThoughts(task), None, None, 0, UNASKED) for task in (Count, CountWithMoves))
    assert len(proposed.val) >= 16 and len(proposed.train) < 60
    assert len(listed.train) == 200
    assert (listed.val, listed.test) == (proposed.val, proposed.test)
