"""Word problems from GSM8K (Cobbe et al., 2021). The task has no rules, so it is searched like a plain signature."""

from dspy_thoughts.search.tasks import Task, Values


class Math(Task):
    """Solve the word problem."""

    signature = "question -> answer: int"

    def read(self, row: Values) -> Values:
        _, marks, final = str(row["answer"]).rpartition("####")  # GSM8K puts the final answer after ####.
        return {"question": row["question"], "answer": final.replace(",", "") if marks else row["answer"]}
