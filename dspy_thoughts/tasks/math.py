"""Word problems from GSM8K (Cobbe et al., 2021). Code knows no rules here, so it searches as a plain signature does."""

from dspy_thoughts.search.tasks import Task, Values


class Math(Task):
    """Solve the word problem."""

    signature = "question -> answer: int"

    def read(self, row: Values) -> Values:
        _, marks, final = str(row["answer"]).rpartition("####")  # The worked steps stand before the marks.
        return {"question": row["question"], "answer": final.replace(",", "") if marks else row["answer"]}
