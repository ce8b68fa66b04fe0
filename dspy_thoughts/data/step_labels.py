"""Turn a label for each step into traces, which name only the first wrong step."""

from collections.abc import Iterator

from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.search.tasks import Values

_STEPS, _LABELS = FieldType(list[str]), FieldType(list[bool])


def as_traces(row: Values) -> list[Values]:
    """Return the traces in a row of TRL's stepwise format or of PRM800K, or else the row itself."""
    if {"prompt", "completions", "labels"} <= row.keys():
        steps, labels = _STEPS.read(row["completions"], "completions"), _LABELS.read(row["labels"], "labels")
        if len(steps) != len(labels):
            raise ValueError(f"it has {len(steps)} completions and {len(labels)} labels.")
        mistake = labels.index(False) if False in labels else -1
        return [row | {"problem": row["prompt"], "steps": steps, "mistake_index": mistake}]
    if isinstance(row.get("question"), dict) and isinstance(row.get("label"), dict):
        try:
            return list(_rated_steps(row["question"], row["label"]["steps"]))
        except (LookupError, TypeError, AttributeError):
            raise ValueError("its question and label are not laid out as PRM800K's are.") from None
    return [row]


def _rated_steps(question: Values, steps: list[Values]) -> Iterator[Values]:
    """Each rated alternative ends a trace. A rating of 0 is a step that is sound, and makes no progress."""
    problem = {"problem": question["problem"], "target": question.get("ground_truth_answer")}
    path: list[str] = []
    for step in steps:
        for completion in step["completions"] or ():
            if completion["rating"] is not None:
                mistake = len(path) if completion["rating"] < 0 else -1
                yield problem | {"steps": [*path, completion["text"]], "mistake_index": mistake}
        chosen = (
            step.get("human_completion")
            if step["chosen_completion"] is None
            else step["completions"][step["chosen_completion"]]
        )
        if not chosen or (chosen.get("rating") or 0) < 0:
            return
        path.append(chosen["text"])
