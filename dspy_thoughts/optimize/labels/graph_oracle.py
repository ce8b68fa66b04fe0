"""Label the problems and answers of a finished graph search with the task's oracle."""

from functools import partial

import dspy

from dspy_thoughts.data.examples import problem_id
from dspy_thoughts.data.states import Grade, LabelledState
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import Run
from dspy_thoughts.modules.answer_search import AnswerSearch
from dspy_thoughts.modules.runs.answers import show
from dspy_thoughts.optimize.labels.graph_questions import questions, remarks
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.tasks import Values


def label_graph(
    program: AnswerSearch, role: str, example: dspy.Example, graph: ThoughtGraph, scorer: Scorer
) -> list[LabelledState]:
    """The oracle's outputs are the target for every role that writes, and the metric against them grades a reply."""

    def grade(inputs: Values, problem: Values, truth: Values, reply: Values) -> Grade:
        part = example.copy(**problem, **truth).with_inputs(*problem)
        pred = dspy.Prediction(**dict.fromkeys(truth) | reply)
        score, top = (scorer.score(program, part, Run(own, [], {})).score for own in (pred, dspy.Prediction(**truth)))
        wrong = f"{remarks(program, inputs, reply)} The right answer is:\n{show(truth)}".strip()
        share, from_metric = min(score / max(top, 1), 1), partial(scorer.feedback, program, part, pred)
        return Grade(share, "That is right." if share == 1 else wrong, from_metric)

    states = {}
    for inputs, thought in questions(program, role, graph):
        truth = program.rules.oracle(thought.inputs, example)
        grader = partial(grade, inputs, thought.inputs, truth)
        state = LabelledState(
            problem_id=problem_id(example),
            role=role,
            inputs=inputs,
            outputs={} if role == "evaluator" else truth,
            label=float(role != "evaluator" or grader(thought.outputs).score == 1),
            source="oracle",
            depth=thought.depth,
            group=f"{problem_id(example)}/{thought.id if thought.problem is None else thought.problem}",
            grade=None if role == "evaluator" else grader,
            thought=thought if role == "evaluator" else None,
        )
        states[state.key] = state
    return list(states.values())
