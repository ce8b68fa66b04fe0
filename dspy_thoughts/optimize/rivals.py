"""A user's own programs, which are tested beside the search and never tuned."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import dspy
from dspy.utils.exceptions import LMError

from dspy_thoughts.data.examples import digest
from dspy_thoughts.eval.evaluation import Evaluation, Scorer
from dspy_thoughts.eval.metric_errors import describe as describe_error
from dspy_thoughts.eval.running import Run, Visit, client_for, do_all, facts_of, is_timed
from dspy_thoughts.lm.failures import fault_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import models_in, searches_in
from dspy_thoughts.modules.saving.identity import identity_of
from dspy_thoughts.optimize.describe import describe
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.requests import reply_limit
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values

# Each rival is tried on this many validation problems before anything is tuned.
CHECKED_PROBLEMS = 3
RAISED = "raised"
"""The stop reason of a problem on which a rival raised an exception."""
# DSPy's modules and the searches add these to a signature's own outputs.
ADDED_OUTPUTS = {"reasoning", "trajectory", "search"}


@dataclass(eq=False)
class Rival:
    """Runs a program on the student's problems, and has its answers scored as the student's are."""

    name: str
    program: dspy.Module
    student: dspy.Module
    examples: Sequence[dspy.Example]

    def __post_init__(self) -> None:
        if not isinstance(self.program, dspy.Module) or not hasattr(type(self.program), "forward"):
            raise TypeError(
                f"The rival {self.name!r} must be an instance of a dspy.Module with a forward method, not "
                f"{self.program!r:.60}. For a saved program, give dspy_thoughts.load(path)."
            )
        students_models = [lm for lm in models_in(self.student).values() if lm]
        self.program = _on_saved_model(self.program, students_models)
        self.lm = dspy.settings.lm or students_models[0]
        """For its predictors that have no model."""
        self.inputs = self._match_inputs()
        """The rival's name for each input of the problems that it takes."""
        self.outputs = _outputs_of(self.student, self.examples)
        if signature := _signature_of(self.program):
            self.check_outputs(list(signature.output_fields))
        self._settings = self._client_settings(students_models)

    def models(self) -> list[dspy.BaseLM]:
        """Return the models that it is known to call."""
        parts = [part for _, part in self.program.named_sub_modules()]
        found = [value for part in parts for value in vars(part).values() if isinstance(value, dspy.BaseLM)]
        with dspy.context(lm=self.lm):
            found += filter(None, models_in(self.program).values())
        return list({id(lm): lm for lm in found}.values()) or [self.lm]

    @cached_property
    def identity(self) -> str:
        """A digest of its code, prompts and models. A stored result is reused only while this is the same."""
        with dspy.context(lm=self.lm):
            own = identity_of(self.program)
        parts = [part for _, part in self.program.named_sub_modules() if not isinstance(part, dspy.Predict)]
        return digest([own.state, own.code, describe(parts), describe(self.models())])

    def evaluate(self, examples: Sequence[dspy.Example], scorer: Scorer) -> Evaluation:
        return self.score(examples, self.run(examples), scorer)

    def run(self, examples: Sequence[dspy.Example]) -> list[Run]:
        jobs = [partial(self._run_one, example) for example in examples]
        return do_all(client_for(self.student), jobs, in_turn=is_timed(self.program))

    def score(self, examples: Sequence[dspy.Example], runs: Sequence[Run], scorer: Scorer) -> Evaluation:
        renamed = [run if run.pred is None else run._replace(pred=self._as_students(run.pred)) for run in runs]
        return scorer.score_all(self.student, examples, renamed)

    def check_outputs(self, given: Sequence[str]) -> None:
        """Raise ValueError unless the outputs are the student's, some of them, or a lone one by another name."""
        missing, extra = self._unmatched(given)
        if missing and (extra or missing == self.outputs) and not self._lone_output(given):
            raise ValueError(
                f"The rival {self.name!r} returns {', '.join(extra) or 'nothing'} and not {', '.join(missing)}. "
                "Rename its outputs, or wrap it in a module that does."
            )

    def _run_one(self, example: dspy.Example) -> Run:
        inputs = {own: example[name] for name, own in self.inputs.items()}
        pred, failure = None, {}
        with ModelClient(self._settings, lm=self.lm).open() as client, dspy.context(trace=[]):
            try:
                pred = self._as_prediction(self.program(**inputs))
            except Exception as error:
                if isinstance(error, LMError) and not fault_of(error):  # An outage must not show as a low score.
                    raise
                failure = {"stop_reason": RAISED, "status_reason": " ".join(describe_error(error).split())}
        is_search = isinstance(self.program, SearchModule) and pred is not None
        visits = [Visit(self.program, inputs, pred)] if is_search else []
        return Run(pred, visits, facts_of(pred, visits, client.ledger) | failure, client.ledger.cached_calls)

    def _as_prediction(self, answer: Any) -> dspy.Prediction:
        if isinstance(answer, dspy.Prediction):
            return answer
        if isinstance(answer, Mapping | dspy.Example):
            return dspy.Prediction(**dict(answer.items()))
        if len(self.outputs) != 1:
            raise TypeError(f"it returned {answer!r:.60} and not a dspy.Prediction")
        return dspy.Prediction(**{self.outputs[0]: answer})

    def _as_students(self, pred: dspy.Prediction) -> dspy.Prediction:
        """Add the student's outputs. A missing one is None, since a metric may skip one that is absent."""
        values = dict(pred.items())
        if lone := self._lone_output(list(values)):
            values[self.outputs[0]] = values[lone]
        declared = self.student.signature.output_fields if isinstance(self.student, SearchModule) else self.outputs
        return dspy.Prediction(**dict.fromkeys(declared) | values)

    def _unmatched(self, given: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the outputs that only the student has, and those that only the rival has."""
        missing = [name for name in self.outputs if name not in given]
        return missing, [name for name in given if name not in self.outputs and name not in ADDED_OUTPUTS]

    def _lone_output(self, given: Sequence[str]) -> str | None:
        missing, extra = self._unmatched(given)
        return extra[0] if len(self.outputs) == len(missing) == len(extra) == 1 else None

    def _match_inputs(self) -> dict[str, str]:
        offered = [name for name in self.examples[0].inputs() if all(name in own for own in self.examples)]
        taken = _inputs_of(self.program)
        if taken is None:
            return {name: name for name in offered}
        required = [name for name, is_required in taken.items() if is_required]
        if len(offered) == len(required) == 1 and offered[0] not in taken:
            return {offered[0]: required[0]}
        if set(required) - set(offered) or not taken.keys() & set(offered):
            raise ValueError(
                f"The rival {self.name!r} takes {', '.join(taken) or 'no input'}, and the problems have "
                f"{', '.join(offered)}. Rename its inputs, or wrap it in a module that does."
            )
        return {name: name for name in offered if name in taken}

    def _client_settings(self, students_models: Sequence[dspy.BaseLM]) -> Settings:
        """Ask as DSPy would. On the student's model, take its adapter setting, and no less room to reply."""
        student, models = next(iter(searches_in(self.student).values())).settings, self.models()
        shares_model = all(lm in students_models for lm in models)
        adapter: Any = student.adapter if shares_model else "auto"
        if adapter == "auto" and not ModelClient(Settings()).adapter:
            adapter = "chat"
        has_less_room = shares_model and all(reply_limit(lm, Settings()) < (student.max_tokens or 0) for lm in models)
        return Settings(adapter=adapter, max_tokens=student.max_tokens if has_less_room else None)


def _on_saved_model(program: dspy.Module, connected: Sequence[dspy.BaseLM]) -> dspy.Module:
    """Give a loaded search the model that it was saved with. The configured one may be the student's."""
    if not isinstance(program, SearchModule) or program.lm or program.models or not (saved := program.tuning.model):
        return program
    same = next((lm for lm in connected if lm.model == saved.model), None)
    program = program.deepcopy()
    program.lm = saved.restore(same) if same else saved.connect()
    return program


def _signature_of(program: dspy.Module) -> Any:
    """Return the signature, where it is certain to be what the program takes and returns."""
    if type(program) is dspy.ChainOfThought:
        return program.predict.signature
    is_declared = isinstance(program, SearchModule) or type(program) in (dspy.Predict, dspy.ReAct)
    return program.signature if is_declared else None


def _inputs_of(program: dspy.Module) -> dict[str, bool] | None:
    """Return whether each input is required, or None if the program takes any."""
    if signature := _signature_of(program):
        return {name: field.is_required() for name, field in signature.input_fields.items()}
    parameters = list(inspect.signature(type(program).forward).parameters.values())[1:]
    if any(own.kind == own.VAR_KEYWORD for own in parameters):
        return None
    return {own.name: own.default is own.empty for own in parameters if own.kind != own.VAR_POSITIONAL}


def _outputs_of(student: dspy.Module, examples: Sequence[dspy.Example]) -> list[str]:
    """Return a search's outputs. A pipeline declares none, so take the gold columns that one of its parts writes."""
    if isinstance(student, SearchModule):
        return [name for name in student.signature.output_fields if name not in ADDED_OUTPUTS]
    parts = [*student.predictors(), *searches_in(student).values()]
    written: Values = {name: None for part in parts for name in part.signature.output_fields}
    return [name for name in written if name not in ADDED_OUTPUTS and name in examples[0].labels()]
