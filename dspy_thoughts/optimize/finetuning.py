"""The step that fine-tunes a role's model on its labelled states, through DSPy's `Provider.finetune`."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.data.examples import digest
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.running import client_for
from dspy_thoughts.lm.dspy_internals import TrainDataFormat
from dspy_thoughts.lm.local import lora_of
from dspy_thoughts.lm.lora import Lora
from dspy_thoughts.lm.lora_provider import LoraJob, with_lora
from dspy_thoughts.lm.reasoning import with_native_reasoning
from dspy_thoughts.lm.tags import without_tags
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import within
from dspy_thoughts.optimize.candidate import RoleCandidate, predictors_of
from dspy_thoughts.optimize.labels.labels import Labels
from dspy_thoughts.optimize.labels.sampling import training_states
from dspy_thoughts.optimize.prompts.compiler import TRIED_STATES, CompiledRole, RoleCompiler
from dspy_thoughts.optimize.prompts.halving import SuccessiveHalving
from dspy_thoughts.optimize.prompts.teleprompters import FinetuneFormat
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training_report import FinetuneReport
from dspy_thoughts.runtime.asks import model_of
from dspy_thoughts.runtime.ledger import CapReached
from dspy_thoughts.runtime.requests import choose_adapter

FINETUNE = "finetune"
# OpenAI refuses fewer, and they would teach little that demos do not.
MIN_EXAMPLES = 10
# One training problem in this many is held out for the later steps.
HELD_OUT = 3
# Of what is left of the step's share of a cap. Training spends only time.
LABELLING_SHARE, TRAINING_SHARE = 0.6, 0.8
POLL_SECONDS = 0.5


class TrainedModel(BaseModel):
    """A finished job. It is stored at once, so that no restart pays for it again."""

    model: str
    lora: Lora | None
    losses: list[float]
    seconds: float

    def connect(self, base: dspy.LM) -> dspy.LM:
        lm = base.copy(model=self.model)
        return with_lora(lm, self.lora) if self.lora else lm


@dataclass(frozen=True)
class FinetuneStep:
    """Adds a candidate with the best instructions, no demos and a fine-tuned model, if that validates better."""

    lm: dspy.LM
    holds_out: bool
    """Whether a later step learns from the search. That needs problems whose answers this model has not learnt."""
    is_idle = False

    def checkpoint_name(self, role: str, so_far: CompiledRole) -> str:
        return f"finetuned/{role}/{digest([own.identity() for own in so_far.finalists])}"

    def compile(self, compiler: RoleCompiler, target: SearchPath, name: str, so_far: CompiledRole) -> CompiledRole:
        report = FinetuneReport(note="its share of the cap ran out")
        role, cuts = so_far.model_copy(update={"finetuning": report}), len(compiler.budget.cut_short)
        labels = self._label(compiler, target, name)
        states = list({state.key: state for state in training_states(labels.states, MIN_EXAMPLES)}.values())
        chats = list(_chats(target.search, name, states, self.lm))
        if len(chats) < MIN_EXAMPLES:
            report.note = labels.flaw or _too_few(len(states), len(chats))
        elif trained := self._train(compiler, within(target.path, name), chats):
            report.examples, report.losses, report.seconds = len(chats), trained.losses, trained.seconds
            report.problems = sorted({state.problem_id for state in states})
            best = so_far.best(target.search.role(name))
            candidate = best.with_model(FINETUNE, trained.connect(self.lm), report.problems)
            role = _validate(compiler, target, name, role, (best, candidate), states, report)
        role.cut_short |= len(compiler.budget.cut_short) > cuts
        return role

    def problems(self, train: Sequence[dspy.Example]) -> list[dspy.Example]:
        return [example for n, example in enumerate(train, 1) if n % HELD_OUT or not self.holds_out]

    def _label(self, compiler: RoleCompiler, target: SearchPath, name: str) -> Labels:
        data, own = compiler.data, self.problems(compiler.data.train)
        held_out = data.train[HELD_OUT - 1 :: HELD_OUT] if self.holds_out else []
        compiler = replace(compiler, data=data._replace(train=own, val=data.val + held_out))
        given = compiler.given_for(target, name)["train"]
        return compiler.labels(target, name, "train", None, LABELLING_SHARE, given)

    def _train(self, compiler: RoleCompiler, role: str, chats: list[dict[str, Any]]) -> TrainedModel | None:
        work = partial(self._run_job, compiler, f"Fine-tuning the {role}", chats)
        with compiler.budget.share(f"Fine-tuning the {role}", TRAINING_SHARE):
            return compiler.once(f"job/{digest([self.lm.model, chats])}", TrainedModel, work)
        return None

    def _run_job(self, compiler: RoleCompiler, stage: str, chats: list[dict[str, Any]]) -> TrainedModel:
        start, is_done = time.monotonic(), False
        job = self.lm.finetune(chats, TrainDataFormat.CHAT)
        try:
            while not is_done:
                is_done = not wait([job], POLL_SECONDS).not_done
                losses, steps = job.status() if isinstance(job, LoraJob) else ([], 1)
                compiler.labeller.scorer.progress(stage, len(losses), steps)
                if not (is_done or compiler.budget.left()[3]):
                    raise CapReached
        except BaseException:
            job.cancel()
            wait([job] if isinstance(job, LoraJob) else [])  # For its checkpoint.
            raise
        if isinstance(lm := job.result(), Exception):
            raise lm
        return TrainedModel(model=lm.model, lora=lora_of(lm), losses=losses, seconds=time.monotonic() - start)


def _chats(search: SearchModule, name: str, states: Sequence[LabelledState], lm: dspy.LM) -> Iterator[dict[str, Any]]:
    """Yield each labelled call as the search would send it with no demos, followed by the reply to learn."""
    for place, predictor in enumerate(predictors_of(search.role(name))):
        signature = with_native_reasoning(predictor.signature, lm)
        adapter = choose_adapter(search.settings, client_for(search).adapter, lm, signature)
        for fields in (state.calls[place] if state.calls else state.inputs | state.outputs for state in states):
            if signature.output_fields.keys() <= fields.keys():
                given = {field: fields[field] for field in signature.input_fields if field in fields}
                inputs, _ = without_tags(adapter, signature, given, [])
                outputs = {field: fields[field] for field in signature.output_fields}
                yield FinetuneFormat(adapter).format_finetune_data(signature, [], inputs, outputs)


def _too_few(states: int, examples: int) -> str:
    if examples < states:
        return "its labels lack a field that it writes, such as the reasoning; try reasoning=False"
    return f"it needs {MIN_EXAMPLES} labelled states, and has {states}"


def _validate(
    compiler: RoleCompiler,
    target: SearchPath,
    name: str,
    role: CompiledRole,
    rivals: tuple[RoleCandidate, RoleCandidate],
    train: Sequence[LabelledState],
    report: FinetuneReport,
) -> CompiledRole:
    """Compare the best prompt and the fine-tuned model, as prompts are compared. A tie keeps the prompt."""
    val = compiler.validation_states(target, name) if compiler.is_graded(target, name, train) else []
    objective = compiler.objective(target, name, val, "val", TRIED_STATES, Random(compiler.recipe.seed))
    halving = SuccessiveHalving(objective, list(rivals))
    with compiler.budget.share(f"Trying the fine-tuned {name}"):
        halving.run(compiler.labeller.scorer.progress, in_turn=True)
    if len(scores := halving.scores()) < len(rivals):
        return role
    report.prompted, report.score = (scores[rival.name] for rival in rivals)
    if report.score <= report.prompted:
        report.note = "it validated no better than the prompt"
        return role
    report.note = None
    learnt = {"train_keys": [state.key for state in train], "sources": Counter(state.source for state in train)}
    finalists = [rivals[1], *role.finalists[:1]]
    return role.model_copy(update=learnt | {"finalists": finalists, "note": None, "on_problems": not val})


def model_to_finetune(search: SearchModule, name: str) -> dspy.BaseLM | None:
    return model_of(search.predictor(name), search.default_lm()) if predictors_of(search.role(name)) else None
