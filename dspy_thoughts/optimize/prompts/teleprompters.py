"""Run any stock teleprompter on one role, with that role's own examples and metric."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import dspy
from dspy.teleprompt import Teleprompter
from dspy.utils.exceptions import AdapterParseError

from dspy_thoughts.data.examples import digest
from dspy_thoughts.data.states import Grade, LabelledState
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.lm.tags import without_markers
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.labels.labels import with_teacher
from dspy_thoughts.optimize.prompts.reflections import IncompleteReply, failed_reflections, reject_incomplete_replies
from dspy_thoughts.roles.evaluators.base import Candidate, ScoringContext
from dspy_thoughts.runtime.asks import Ask, model_of
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.runtime.requests import choose_adapter
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Task, Values
from dspy_thoughts.selection.equality import Equality
from dspy_thoughts.signatures.graph import show

Choice: TypeAlias = Teleprompter | str

# An evaluator's instruction opens with the user's task, which a prompt writer may take for the evaluator's own.
ONLY_JUDGE = "The assistant's job is only to judge the given candidate, and never to solve the task itself."
VERDICTS = {
    True: "It should accept this candidate, which is right or can lead to a right answer.",
    False: "It should reject this candidate, which is wrong and cannot lead to a right answer.",
}


def _unset(*_: Any, **__: Any) -> float:
    raise NotImplementedError("A role's own metric takes this one's place.")


def _demos(count: int) -> Values:
    return {"max_bootstrapped_demos": min(count, 4), "max_labeled_demos": count}


# The named teleprompters, with small budgets. Each takes the number of demos and the model that writes prompts.
STOCK: Mapping[str, Callable[[int, dspy.BaseLM], Teleprompter]] = {
    "labeled": lambda n, lm: dspy.LabeledFewShot(k=n),
    "bootstrap": lambda n, lm: dspy.BootstrapFewShot(**_demos(n)),
    "random-search": lambda n, lm: dspy.BootstrapFewShotWithRandomSearch(_unset, num_candidate_programs=4, **_demos(n)),
    "copro": lambda n, lm: dspy.COPRO(lm, breadth=4, depth=2),
    "mipro": lambda n, lm: dspy.MIPROv2(_unset, prompt_model=lm, task_model=lm, auto="light", **_demos(n)),
    "simba": lambda n, lm: dspy.SIMBA(
        metric=_unset, bsize=16, num_candidates=3, max_steps=3, max_demos=n, prompt_model=lm
    ),
    "gepa": lambda n, lm: dspy.GEPA(_unset, max_full_evals=3, reflection_lm=lm),
}


class RoleProgram(dspy.Module):
    """Wraps one role as a teleprompter's student, called as a search calls it. A bad reply is an empty prediction."""

    def __init__(self, role: dspy.Module, search: SearchModule, example: LabelledState, swaps_models: bool) -> None:
        """With `swaps_models` the main model is left unset, so that a teleprompter's teacher can replace it."""
        super().__init__()
        search = search.deepcopy()
        search.set_role(example.role, copy_of(role))
        self.role = search.predictor(example.role)
        self.evaluator = search.role(example.role).layers()[-1] if example.is_value else None
        self.settings, self.judging = search.settings, example.role == "evaluator"
        models = [predictor.lm or search.default_lm() for predictor in self.role.predictors()]
        self.pins = [None if swaps_models and lm is models[0] else lm for lm in models]
        for predictor, pin in zip(self.role.predictors(), self.pins, strict=True):
            predictor.lm = pin

    def forward(self, **inputs: Any) -> dspy.Prediction:
        for predictor, pin in zip(self.role.predictors(), self.pins, strict=True):
            predictor.lm = predictor.lm or pin  # Teleprompters reset a predictor's model.
        value = {}
        with ModelClient(self.settings, judging=self.judging).open() as client:
            if self.evaluator:
                context = ScoringContext(client, None, calibrated=False)
                [score] = self.evaluator.score(context, [Candidate(inputs)], None)
                reply, value = score.replies[0], {"value": score.value}
            else:
                [reply] = client.ask([Ask("other", self.role, inputs)])
        if dspy.settings.trace is not None and not reply.fault:
            dspy.settings.trace.extend(
                (role, without_markers(given), _plain(pred)) for role, given, pred in reply.trace
            )
        return dspy.Prediction() if reply.fault else dspy.Prediction(**{**_plain(reply.outputs), **value})


class FinetuneFormat(dspy.ChatAdapter):
    """Writes training data as the search's adapter writes prompts. DSPy accepts only a `ChatAdapter` for this."""

    def __init__(self, adapter: dspy.Adapter) -> None:
        super().__init__()
        self.format = adapter.format
        self.format_assistant_message_content = adapter.format_assistant_message_content


def run_stock(
    choice: Choice,
    search: SearchModule,
    role: dspy.Module,
    train: Sequence[LabelledState],
    val: Sequence[LabelledState],
    *,
    demos: int,
    teacher: dspy.BaseLM | None,
    faults: list[str],
) -> dspy.Module:
    """Return the role's compiled predictor, and add any failure to `faults`. The user's teleprompter is copied."""
    lm = model_of(role, search.default_lm())
    stock: Any = STOCK[choice](demos, teacher or lm) if isinstance(choice, str) else copy.copy(choice)
    states = {digest(state.inputs): state for state in (*val, *train)}

    def graded(example: dspy.Example, pred: dspy.Prediction | None) -> Grade:
        return grade(states[digest(example.inputs().toDict())], dict(pred.items()) if pred else {})

    def metric(example: dspy.Example, pred: dspy.Prediction | None, trace: Any = None) -> float:
        score = graded(example, pred).score
        # With a trace, DSPy is choosing demos and would keep any score above 0, so return a boolean.
        passes = score > 0.5 if train[0].is_value else score == 1
        return score if trace is None or getattr(stock, "metric_threshold", None) is not None else passes

    def with_feedback(example: dspy.Example, pred: dspy.Prediction | None, *_: Any, **__: Any) -> dspy.Prediction:
        score, feedback, from_metric = graded(example, pred)
        feedback = f"{from_metric(train[0].role)}\n{feedback}".strip()
        return dspy.Prediction(score=score, feedback=without_markers(feedback))

    own = {
        "metric": (lambda example, pred: with_feedback(example, pred)) if isinstance(stock, dspy.SIMBA) else metric,
        "metric_fn": with_feedback,
        "task_model": lm,
        "bsize": min(getattr(stock, "bsize", 0), len(train)),
    }
    if teacher:
        own["teacher_settings"] = getattr(stock, "teacher_settings", None) or {"lm": teacher.copy()}
        own["prompt_model"] = getattr(stock, "prompt_model", None) or teacher
    vars(stock).update({key: setting for key, setting in own.items() if hasattr(stock, key)})
    options: Values = {"trainset": [state.example() for state in train]}
    student = RoleProgram(role, search, train[0], swaps_models=hasattr(stock, "teacher_settings"))
    if isinstance(stock, dspy.BootstrapFinetune):
        adapter = FinetuneFormat(choose_adapter(search.settings, client_for(search).adapter, lm))
        stock.adapter = {pin: stock.adapter[pin] or adapter for pin in student.pins}
        options["teacher"] = with_teacher(student, teacher) if teacher else None
    if "valset" in inspect.signature(stock.compile).parameters:
        options["valset"] = [state.example() for state in val]
    if isinstance(stock, dspy.MIPROv2) and stock.auto is None:
        options |= {"num_trials": 2 * (stock.num_candidates or 1), "minibatch": False}
    name = type(stock).__name__
    # A prompt writer's replies are not held to the search's `max_tokens`.
    writers = Settings(adapter=search.settings.adapter, concurrency=search.settings.concurrency)
    with ModelClient(writers, lm=lm).open() as client, failed_reflections(faults):
        reject_incomplete_replies()
        try:
            return stock.compile(student, **options).role
        except AdapterParseError:
            client.ledger.raise_failure()
            faults.append(f"{name} could not read its prompt writer's reply, and changed nothing.")
        except IncompleteReply as error:
            faults.append(f"{name} could not use its prompt writer's reply, and changed nothing. {error}")
        return role


def grade(state: LabelledState, reply: Values) -> Grade:
    """Grade a reply by the state's own grader or, for the user's labels, by agreement with them."""
    if not reply:
        return Grade(0.0, "The reply was empty, cut off or not in the form asked for.")
    if state.grade:
        return state.grade(reply)
    if state.is_value:
        evidence = f" {state.won} of {state.rollouts} attempts from it ended right." if state.rollouts else ""
        return Grade(1 - abs(reply["value"] - state.label), f"{ONLY_JUDGE} {VERDICTS[state.wins]}{evidence}")
    wanted = {name: given for name, given in state.outputs.items() if name != "reasoning"} or state.outputs
    equality = Equality(Task(), state.inputs)
    if equality.same(equality.key(wanted), equality.key({name: reply.get(name) for name in wanted})):
        return Grade(1.0, "That is right.")
    return Grade(0.0, f"A good reply is:\n{show(wanted)}")


def _plain(fields: Any) -> dspy.Prediction:
    return dspy.Prediction(**{name: without_markers(given) for name, given in fields.items() if name != "logprobs"})
