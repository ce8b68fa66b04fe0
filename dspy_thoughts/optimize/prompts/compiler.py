"""Compile one role: label its states, make candidate prompts with stock teleprompters, try them, and calibrate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Any

import dspy
from pydantic import BaseModel, Field
from scipy import stats

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.data.states import OWN_SOURCES, LabelledState, group_by
from dspy_thoughts.eval.evaluator import Valued, rival_contests
from dspy_thoughts.eval.intervals import Estimate
from dspy_thoughts.eval.running import is_timed
from dspy_thoughts.modules.pipelines import within
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.candidate import UNTUNED, RoleCandidate, predictors_of, scoring_context
from dspy_thoughts.optimize.labels.by_rollouts.chains import ANSWERS
from dspy_thoughts.optimize.labels.collect import Labeller, overruled, useful_count
from dspy_thoughts.optimize.labels.labels import Labels
from dspy_thoughts.optimize.labels.sampling import balanced, has_both_labels, hold_out, thinned, training_states
from dspy_thoughts.optimize.prompts.calibrate import calibrate
from dspy_thoughts.optimize.prompts.halving import FINALISTS, Objective, OnProblems, OnStates, SuccessiveHalving
from dspy_thoughts.optimize.prompts.teleprompters import Choice, run_stock
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.training_report import CascadeReport, FinetuneReport
from dspy_thoughts.scoring.readability import watch_verdicts
from dspy_thoughts.search.tasks import Values

# The validation states used to compare prompts. An evaluator gets more, since its reply is one token.
TRIED_STATES = 64
VALUE_TRIED_STATES = 256
# The most states that a teleprompter gets to train on, and again to validate on.
TELEPROMPTER_STATES = 64
# In characters. Demos add tokens to every call, so longer states get half as many by default.
LONG_STATE = 250
# The maximum demos for a user's module, whose calls may hold whole passages.
RUN_DEMOS = 3
# An evaluator is asked about this many states, to see whether its verdicts can be read.
READABILITY_STATES = 8

Variants = Sequence[tuple[dspy.BaseLM | None, Values]]
"""The (model, settings) pairs that a study may try for an evaluator. None stands for its current model."""


class CompiledRole(BaseModel):
    """A role's best prompts and their training data, or a note on why it was not compiled."""

    finalists: list[RoleCandidate] = []
    note: str | None = None
    train_keys: list[str] = []
    sources: dict[str, int] = {}
    rollouts: int = 0
    on_problems: bool = False
    answer_ranking: Estimate | None = None
    """For an evaluator of whole chains, how often it scores a right answer above a wrong one to the same problem."""
    cut_short: bool = False
    unreadable: bool = False
    """True for an evaluator whose verdicts could not be parsed."""
    faults: list[str] = []
    """What went wrong within its teleprompters."""
    states: list[LabelledState] = []
    """The training states, kept for a warm start."""
    training: CascadeReport | None = Field(default=None, exclude_if=lambda report: report is None)
    finetuning: FinetuneReport | None = Field(default=None, exclude_if=lambda report: report is None)
    edition: dict[str, Any] | None = Field(default=None, exclude_if=lambda edition: edition is None)
    """The finalists' identity in a stored study, if it differs from their content."""

    @property
    def ranks_answers(self) -> bool:
        """Whether it is an evaluator that is known to rank right answers above wrong ones."""
        is_trained = self.training and self.training.train_states and not self.training.note
        return bool(is_trained or (self.answer_ranking and (self.answer_ranking.low or 0) > 0.5))

    def best(self, role: dspy.Module) -> RoleCandidate:
        """Return the best finalist or, with none, the student's role."""
        return self.finalists[0] if self.finalists else RoleCandidate.of(UNTUNED, role)


@dataclass(frozen=True)
class Recipe:
    teleprompters: Mapping[str, Sequence[Choice]]
    demos: int
    candidates: int
    seed: int
    fewer_if_long: bool = False


@dataclass(frozen=True)
class RoleCompiler:
    recipe: Recipe
    labeller: Labeller
    budget: TuningBudget
    data: Splits
    given: Sequence[LabelledState] = ()
    earlier: Mapping[str, CompiledRole] = field(default_factory=dict)
    """The compiled roles of the warm-start run, by `PATH.ROLE`."""
    once: Callable[[str, Any, Callable[[], Any]], Any] = lambda name, kind, work: work()
    """Returns the stored result of some work within a step, or does it."""

    def compile(self, target: SearchPath, name: str, variants: Variants = ()) -> CompiledRole:
        """Compile one role. An evaluator is calibrated for each of its `variants`."""
        cuts = len(self.budget.cut_short)
        role = self._compile(target, name, variants, Random(f"{self.recipe.seed} {name}"))
        role.cut_short = len(self.budget.cut_short) > cuts
        if role.cut_short and not role.finalists:
            role.note = "its share of the cap ran out"
        return role

    def labels(
        self,
        target: SearchPath,
        name: str,
        split: str,
        enough: int | None,
        part: float,
        given: Sequence[LabelledState] = (),
    ) -> Labels:
        """Label a role's states on one split, within `part` of the cap. Skip this if the user gave enough."""
        found: list[Labels] = []
        if useful_count(given) < (enough or 2 * self.recipe.demos):
            stage = f"Labelling {'validation' if split == 'val' else split} states: {within(target.path, name)}"
            with self.budget.share(stage, part):
                examples = getattr(self.data, split)
                for batch in self.labeller.batches(target, name, examples, stage, enough, self.budget.is_capped):
                    found.append(batch)
        labels = Labels.sum(found)
        # That a teacher always wins does not mean that the student has nothing to learn from its replies.
        is_taught = self.labeller.policy.teacher and labels.won and name != "evaluator"
        return labels._replace(states=overruled([] if labels.flaw and not is_taught else labels.states, given))

    def objective(
        self, target: SearchPath, name: str, states: Sequence[LabelledState], split: str, limit: int, rng: Random
    ) -> Objective:
        if states:
            return OnStates(target, name, thinned(states, limit, rng))
        groups = [[example] for example in getattr(self.data, split)]
        target = target.narrowed() if name in ("generator", "answerer") else target
        return OnProblems(target, name, groups, self.labeller.scorer)

    def is_graded(self, target: SearchPath, name: str, train: Sequence[LabelledState]) -> bool:
        """Return whether a role that writes is validated state by state, and not on whole problems."""
        has_own_labels = self.labeller.by_oracle(target, name) or target.search.labelling == "chunks"
        return all(state.grade for state in train) and (has_own_labels or name not in ("generator", "answerer"))

    def validation_states(self, target: SearchPath, name: str) -> list[LabelledState]:
        # The study's trials need most of these calls anyway, and will find them cached.
        is_cheap = self.labeller.by_oracle(target, name) or target.search.labelling in ("chunks", "chains")
        enough, given = None if is_cheap else self.recipe.demos, self.given_for(target, name)["val"]
        states = self.labels(target, name, "val", enough, 0.35, given).states
        return [state for state in states if name == "evaluator" or state.grade]

    def _compile(self, target: SearchPath, name: str, variants: Variants, rng: Random) -> CompiledRole:
        if not predictors_of(target.search.role(name)):
            return CompiledRole(note="it has no prompt")
        given, demos, by_oracle = self.given_for(target, name), self.recipe.demos, self.labeller.by_oracle(target, name)
        enough = 2 * demos if by_oracle else demos  # An oracle's labels cost only the search.
        enough //= 2 if name == "answerer" else 1
        if (earlier := self.earlier.get(within(target.path, name), CompiledRole())).states:
            labels = Labels(overruled(earlier.states, given["train"]))
        else:
            labels = self.labels(target, name, "train", enough, 0.4, given["train"])
        if not (train := training_states(labels.states, 2 * demos)):
            return CompiledRole(note=labels.flaw or "code does its job, or the search gave it no state to learn from")
        if train[0].is_value and not has_both_labels(train):
            return CompiledRole(note=f"every state that it met {'wins' if train[0].wins else 'loses'}")
        val: list[LabelledState] = []
        if name == "evaluator" or self.is_graded(target, name, train) or (earlier.states and not earlier.on_problems):
            val = self.validation_states(target, name)
        if name == "evaluator" and len({state.wins for state in val}) < 1 + train[0].is_value:
            train, val = hold_out(train, val)
        if train[0].is_value and (failure := self._unreadable_verdicts(target, train, val or train)):
            return CompiledRole(note=failure, unreadable=True)
        prompts, faults = [RoleCandidate.of(UNTUNED, target.search.role(name))], list[str]()
        with self.budget.share(f"Compiling the {name}", 0.6):
            for prompt in self._candidates(target, name, train, val or train, earlier.finalists, rng, faults):
                if all(prompt.wordings != known.wordings for known in prompts):
                    prompts.append(prompt)
        limit = VALUE_TRIED_STATES if train[0].is_value else TRIED_STATES
        halving = SuccessiveHalving(self.objective(target, name, val, "val", limit, rng), prompts)
        with self.budget.share(f"Trying {name} prompts"):
            halving.run(self.labeller.scorer.progress, in_turn=self.budget.is_capped or is_timed(target.program))
        finalists = halving.ranked()[:FINALISTS]
        ranking = _answer_ranking(halving.tried[finalists[0].name]) if val and finalists else None
        if train[0].is_value and val:
            self._calibrate(target, halving, finalists, variants)
        if len(finalists) < FINALISTS:  # The cap cut the comparison short, so let the study try a compiled prompt.
            finalists = [prompt for prompt in prompts[1:] if prompt not in finalists][-1:] + finalists
        return CompiledRole(
            finalists=finalists,
            train_keys=[state.key for state in train],
            sources={source: len(some) for source, some in group_by(train, lambda state: state.source).items()},
            rollouts=labels.won + labels.lost,
            on_problems=not val,
            answer_ranking=ranking,
            states=train,
            faults=faults,
        )

    def _unreadable_verdicts(
        self, target: SearchPath, train: list[LabelledState], val: list[LabelledState]
    ) -> str | None:
        """Return the evaluator's reply if its verdicts cannot be parsed, either as it is or with demos."""
        evaluator, objective = target.search.role("evaluator"), OnStates(target, "evaluator", [])
        states = (val + train)[:READABILITY_STATES]
        with self.budget.share("Checking the evaluator"), watch_verdicts() as verdicts:
            objective.run(RoleCandidate.of(UNTUNED, evaluator), states)
            if verdicts.failure:
                demos = balanced(train, self.recipe.demos, Random(self.recipe.seed))
                shown = run_stock(
                    "labeled", target.search, evaluator, demos, [], demos=len(demos), teacher=None, faults=[]
                )
                objective.run(RoleCandidate.of("demos", shown), states)
            return verdicts.failure
        return None

    def _candidates(
        self,
        target: SearchPath,
        name: str,
        train: list[LabelledState],
        val: list[LabelledState],
        earlier: list[RoleCandidate],
        rng: Random,
        faults: list[str],
    ) -> Iterator[RoleCandidate]:
        """Yield candidate prompts: one with no demos, then the user's teleprompters' or else random sets of demos.

        On a warm start, the `earlier` prompts replace the random sets, and teleprompters start from the best of them.
        """
        role, demos, teacher = target.search.role(name), self.recipe.demos, self.labeller.policy.teacher
        if self.recipe.fewer_if_long and fmean(len(str(state.example().toDict())) for state in train) > LONG_STATE:
            demos //= 2

        models = [predictor.lm or target.search.default_lm() for predictor in predictors_of(role)]

        def compiled(label: str, choice: Choice, size: int, start: dspy.Module = role) -> RoleCandidate:
            self.labeller.scorer.progress(f"Compiling the {within(target.path, name)}", 0, 1)
            states = _sample_preferring_user(train, size, rng), balanced(val, size, rng)
            found = run_stock(choice, target.search, start, *states, demos=demos, teacher=teacher, faults=faults)
            return RoleCandidate.of(label, found, states[0] if choice == "labeled" and start is role else train, models)

        yield from (prompt.model_copy(update={"calibrations": []}) for prompt in earlier)
        if earlier and not self.recipe.teleprompters.get(name):
            return
        yield RoleCandidate.of("no-demos", role).with_demos(0)
        if choices := self.recipe.teleprompters.get(name):
            # Teleprompters are chained, so that one can choose demos and the next rewrite the instructions.
            start, labels = (earlier[0].on(role), [earlier[0].name]) if earlier else (role, [])
            for choice in choices:
                labels.append(choice if isinstance(choice, str) else type(choice).__name__)
                size = demos if choice == "labeled" else TELEPROMPTER_STATES
                yield (prompt := compiled("+".join(labels), choice, size, start))
                start = prompt.on(role)
            return
        wanted = {own for predictor in predictors_of(role) for own in predictor.signature.output_fields}
        plans: list[tuple[str, Choice, int]] = []
        if runs := [state for state in train if state.calls]:
            for n in range(1, self.recipe.candidates + 1):
                drawn = balanced(runs, min(demos, RUN_DEMOS), rng)
                yield (prompt := RoleCandidate.from_calls(f"demos-{n}", role, drawn))
        elif wanted <= set(train[0].example().keys()):
            plans = [(f"demos-{n}", "labeled", demos) for n in range(1, self.recipe.candidates + 1)]
        else:
            # The labels hold no reasoning, so bootstrap it: keep the model's own where its answer is right.
            bootstrap = dspy.BootstrapFewShot(max_bootstrapped_demos=min(demos, 4), max_labeled_demos=0)
            plans = [(f"bootstrap-{n}", bootstrap, 2 * demos) for n in range(1, min(self.recipe.candidates, 2) + 1)]
        for plan in plans:
            yield (prompt := compiled(*plan))
        if teacher:
            yield compiled(f"{prompt.name}+gepa", "gepa", 2 * demos, prompt.on(role))

    def _calibrate(
        self, target: SearchPath, halving: SuccessiveHalving, finalists: list[RoleCandidate], variants: Variants
    ) -> None:
        with self.budget.share("Calibrating"):
            for lm, settings in [(None, {}), *variants]:
                search = target.search.replace(**settings)
                if lm:
                    search.role("evaluator").set_lm(lm)
                for prompt in finalists:
                    tried = halving.tried[prompt.name]
                    if lm or settings:
                        tried = OnStates(target.holding(search), "evaluator", []).run(prompt, [s for s, _ in tried])
                    evaluator = prompt.on(search.role("evaluator")).layers()[-1]
                    if calibration := calibrate(tried, evaluator.fingerprint(scoring_context(search))):
                        prompt.calibrations.append(calibration)

    def given_for(self, target: SearchPath, name: str) -> dict[str, list[LabelledState]]:
        """Group the user's states by their problem's split. Those of unknown problems are assigned by hash."""
        split_of = {
            problem_id(example): split for split, examples in self.data._asdict().items() for example in examples
        }
        tested = [list(map(str, example.inputs().values())) for example in self.data.test]
        found: dict[str, list[LabelledState]] = {"train": [], "val": [], "test": []}
        fields = target.search.roles()[name].input_fields.keys()
        for state in self.given:
            if state.role == within(target.path, name) and state.inputs.keys() == fields:
                problem = {own: state.inputs.get(own) for own in target.search.signature.input_fields}
                by_hash = "val" if int(digest(state.problem_id), 16) % 7 < 2 and name == "evaluator" else "train"
                home = split_of.get(digest(problem)) or split_of.get(state.problem_id)
                if not home:
                    # A pipeline may rename or add inputs, so test problems are recognised by their text.
                    text = " ".join(map(str, state.inputs.values()))
                    home = "test" if target.path and any(all(v in text for v in own) for own in tested) else by_hash
                found[home].append(state.model_copy(update={"role": name}))
        return found


def _answer_ranking(tried: Sequence[Valued]) -> Estimate | None:
    contests = rival_contests([(state, value) for state, value in tried if state.group.endswith(f"/{ANSWERS}")])
    if not contests:
        return None
    # Wilson's interval stays wide when a few problems are all ranked right, and Student's does not.
    low, high = stats.binomtest(round(sum(contests)), len(contests)).proportion_ci(method="wilson")
    return Estimate(mean=fmean(contests), low=low, high=high, n=len(contests))


def _sample_preferring_user(states: Sequence[LabelledState], count: int, rng: Random) -> list[LabelledState]:
    """Return a balanced sample, from the user's labels alone if there are enough."""
    own = [state for state in states if state.source not in OWN_SOURCES]
    return balanced(own if useful_count(own) >= count else states, count, rng)
