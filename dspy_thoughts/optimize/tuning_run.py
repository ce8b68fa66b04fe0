"""One worker's way through a tuning. Each stage is done once, by whichever worker comes to it first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dspy
import numpy as np

from dspy_thoughts.data.examples import digest, problem_id
from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.eval.running import is_timed, run_many
from dspy_thoughts.lm.names import ModelName
from dspy_thoughts.modules.chain_of_thought import ChainOfThought
from dspy_thoughts.modules.pipelines import searches_in, within
from dspy_thoughts.optimize.baselines import NO_CASCADE, Baselines, expected_costs, in_place_of_searches, tune_baselines
from dspy_thoughts.optimize.budget.reserve import WITH_DEMOS, Reserve, cost_of
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.first_look import check_something_scores
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.prompts.calibrate import calibrate_confidence
from dspy_thoughts.optimize.prompts.compiler import CompiledRole, RoleCompiler
from dspy_thoughts.optimize.prompts.prompt import same_fields, with_prompt
from dspy_thoughts.optimize.report.artifacts import Learnt
from dspy_thoughts.optimize.report.held_out import compare_methods, describe_role, measure_role
from dspy_thoughts.optimize.report.losses import Loss, find_losses
from dspy_thoughts.optimize.report.report import Report, RoleReport
from dspy_thoughts.optimize.report.run_logger import RunLogger
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.optimize.study.choice import Choice, choose, recommend
from dspy_thoughts.optimize.study.replay import Replay
from dspy_thoughts.optimize.study.space import Point
from dspy_thoughts.optimize.study.study import Study
from dspy_thoughts.optimize.study.trials import Trial, best_trial
from dspy_thoughts.optimize.training.screening import CascadeReport, Screening, make_screen
from dspy_thoughts.optimize.unseen import UnseenProblems
from dspy_thoughts.scoring.calibration import vote_fingerprint
from dspy_thoughts.tracking.traces import trace_searches

PILOT_PROBLEMS = 3
MOST_LOSSES = 100
# Of what is left of the cap beyond the test's part. What a stage does not use passes to the next.
PILOT_SHARE, ROLES_SHARE, BASELINES_SHARE = 0.3, 0.7, 0.25
# A role that the student does not call as it stands gets this much of another's share. The study may yet turn it on.
IDLE_ROLE_WEIGHT = 0.1


class TuningRun:
    def __init__(self, plan: Plan, store: Store, run_logger: RunLogger) -> None:
        self._plan, self._store, self._run_logger = plan, store, run_logger
        self._student, self._space, self._scorer = plan.student, plan.space, plan.labeller.scorer
        self._budget = TuningBudget(plan.budget, store)
        self._reserve = Reserve(self._budget, len(plan.data.test))
        self._budget.replies.update(plan.earlier.replies() if plan.earlier else {})
        earlier = plan.earlier.roles_for(plan.student) if plan.earlier else {}
        self._compiler = RoleCompiler(plan.recipe, plan.labeller, self._budget, plan.data, plan.states, earlier)
        self._replay = Replay(self._scorer, plan.goal.orders)
        self._roles: dict[tuple[str, str], CompiledRole] = {}
        self._baselines: Baselines | None = None
        self._cascades: dict[str, CascadeReport] = {}
        self._trials: list[Trial] = []
        plan.reporter.spent = lambda: self._budget.spent().tolist()

    def run(self) -> dspy.Module:
        plan, store = self._plan, self._store
        called: list[str] = []
        if self._budget.is_capped:
            (untuned, chain), called = self._stage("pilot", tuple[list[list[float]], list[str]], self._pilot)
            self._reserve.costs = {"untuned": np.array(untuned), "tuned": untuned * WITH_DEMOS}
            self._reserve.costs |= expected_costs(self._student, np.array(chain)) if plan.baselines else {}
        if not store.count("role/") and not store.count("study/"):
            with self._budget.share("A first look", PILOT_SHARE, keep=self._reserve.amount()):
                check_something_scores(plan)
        self._compile_roles(called)
        if plan.baselines:
            self._tune_baselines()
        points = plan.earlier.points() if plan.earlier else []
        parts = self._scorer, self._replay, store, self._budget, self._reserve
        self._trials, capped = Study(plan.goal, self._space, plan.data.val, *parts, self._record, points).run(
            digest(plan.budget)
        )
        choice = store.once(f"choice/{self._key(None)}", Choice, self._choose)
        tuned, key = self._finished(self._at(choice.point)), self._key(choice.point)
        report = store.once(f"report/{key}", Report, partial(self._report, tuned, choice, capped))
        report._build = partial(self._build, choice.point)
        learnt = Learnt(
            roles={within(*name): role for name, role in self._roles.items() if role.finalists},
            baselines=self._baselines.roles if self._baselines else {},
            train=sorted({*map(problem_id, plan.data.train), *(plan.earlier.learnt.train if plan.earlier else ())}),
        )
        self._run_logger.result(key, tuned, choice.point, report, learnt, self._budget.replies)
        tuned.report = report
        return tuned

    def _key(self, point: Point | None) -> str:
        return digest([self._space.edition, point, len(self._trials), self._plan.budget])

    def _choose(self) -> Choice:
        limit = self._plan.goal.token_limit
        best = best_trial(self._trials, limit)
        for point in [*([best.point] if best else []), self._space.nearest()]:
            if self._store.count(f"report/{self._key(point)}"):  # The first release chose it, and that result stands.
                return Choice(point=point)
        unseen = UnseenProblems(self._plan, self._replay, self._budget, self._reserve)
        choice = choose(self._trials, limit, lambda trial: len(unseen.of(trial)), unseen.gaps)
        return choice or Choice(point={} if self._space.holds_student else self._space.nearest())

    def _record(self, trial: Trial) -> None:
        if not trial.pruned:
            self._plan.reporter.best = max(self._plan.reporter.best or 0, trial.evaluation.score.mean)
        self._run_logger.trial(trial, self._finished(self._at(trial.point, trial)))

    def _stage(self, name: str, kind: Any, work: Callable[[], Any]) -> Any:
        """A stage that a cap cut short is done again under a higher one."""
        cap, entry = self._budget.cap.tolist(), tuple[list[float], bool, kind]
        stored = sorted(self._store.all(f"{name}/", entry), key=lambda found: (found[1], [-most for most in found[0]]))
        for old_cap, was_cut, result in stored:
            if not was_cut or all(old >= new for old, new in zip(old_cap, cap, strict=True)):
                return result

        def noted() -> Any:
            cuts, result = len(self._budget.cut_short), work()
            return cap, len(self._budget.cut_short) > cuts, result

        return self._store.once(f"{name}/{digest(self._plan.budget)}", entry, noted)[2]

    def _pilot(self) -> tuple[list[list[float]], list[str]]:
        """What the dearest of a few problems costs the student and a chain of thought, and the roles that it calls."""
        called: set[str] = set()
        costs = [np.nan_to_num(self._budget.cap, posinf=0) * [1, 1, 1, 0], np.zeros(4)]
        programs = [self._student, *[in_place_of_searches(self._student, ChainOfThought)] * self._plan.baselines]
        with self._budget.share("Measuring costs", PILOT_SHARE):
            for index, program in enumerate(programs):
                evaluation = self._scorer.evaluate(program, self._plan.data.val[:PILOT_PROBLEMS], "Measuring costs")
                costs[index] = cost_of(evaluation.results, np.max)
                called.update(role for result in evaluation.results for role in result.calls_by_role)
        return [cost.tolist() for cost in costs], sorted(called)

    def _compile_roles(self, called: list[str]) -> None:
        program, todo, cascades = self._student, self._plan.roles(), self._plan.cascades()
        weights = [1 if name in called else IDLE_ROLE_WEIGHT for _, name in todo] + [1] * len(cascades)
        with self._budget.share("Compiling", ROLES_SHARE, keep=self._reserve.amount()):
            for done, (path, name) in enumerate(todo):
                target = SearchPath(program, path)
                work = partial(self._compiler.compile, target, name, self._space.ways_to_value(path))
                with self._budget.share("Compiling", weights[done] / sum(weights[done:])):
                    self._roles[path, name] = role = self._stage(f"role/{within(path, name)}", CompiledRole, work)
                if role.answer_ranking and (role.answer_ranking.low or 0) > 0.5:
                    self._space.offer_evaluator(path)
                if role.finalists:
                    self._space.add_prompts(path, name, role.finalists)
                    program = target.holding(with_prompt(target.search, name, role.finalists[0])).program
            for done, path in enumerate(cascades):
                with self._budget.share("Compiling", 1 / (len(cascades) - done)):
                    self._add_cascade(SearchPath(program, path))

    def _add_cascade(self, target: SearchPath) -> None:
        cheap: Any = self._plan.cheap
        found = self._stage(f"cascade/{target.path}", Screening, partial(make_screen, cheap, target, self._compiler))
        self._cascades[target.path] = found.report
        if screen := found.screen:
            self._space.add_screen(target.path, screen if screen.weights else screen.on(cheap), found.calibration)
            if screen.weights:  # It ranked rivals better than the prompted one.
                self._space.offer_evaluator(target.path)

    def _tune_baselines(self) -> None:
        with self._budget.share("Tuning the baselines", BASELINES_SHARE, keep=self._reserve.amount()):
            earlier = self._plan.earlier.learnt.baselines if self._plan.earlier else {}
            work = partial(tune_baselines, self._student, self._compiler, self._replay, earlier)
            self._baselines = self._stage("baselines", Baselines, work)
            self._reserve.costs |= {name: np.array(cost) for name, cost in self._baselines.costs.items()}

    def _methods(self, point: Point) -> dict[str, dspy.Module]:
        baselines = self._baselines.programs(self._student) if self._baselines else {}
        methods = baselines | {"untuned": self._space.program({})}
        screened = [path for path, search in searches_in(self._space.program(point)).items() if search.tuning.screen]
        if screened:
            methods[NO_CASCADE] = self._space.program(point | {within(path, "band"): 1.0 for path in screened})
        return methods | {"tuned": self._at(point)}

    def _at(self, point: Point, trial: Trial | None = None) -> dspy.Module:
        """The program at a point, with its confidence calibrated on that trial's validation problems."""
        program = self._space.program(point)
        results = trial.evaluation.results if (trial := trial or self._trial_at(point)) else []
        search, *others = searches_in(program).values()
        if results and not others and hasattr(search, "generator") and all(result.score <= 1 for result in results):
            mark = vote_fingerprint(search, search.default_lm())
            search.tuning.confidence = calibrate_confidence(results, mark)
        return program

    def _trial_at(self, point: Point) -> Trial | None:
        return next((trial for trial in self._trials if trial.point == point), None)

    def _build(self, point: Point, which: str | Trial) -> dspy.Module:
        which = (which.baseline or which) if isinstance(which, Trial) else which
        if isinstance(which, Trial):
            return self._finished(self._at(which.point))
        if which not in (methods := self._methods(point)):
            raise ValueError(f"There is no method {which!r}. Choose from: {', '.join(methods)}.")
        return self._finished(methods[which])

    def _finished(self, program: dspy.Module) -> dspy.Module:
        """Each search remembers its model, which serves when no other is configured."""
        for path, search in searches_in(program).items():
            lm = search.lm or searches_in(self._student)[path].default_lm()
            search.tuning.model = lm and ModelName.of(lm)
        return program

    def _report(self, tuned: dspy.Module, choice: Choice, capped: bool) -> Report:
        plan, budget, point, trials = self._plan, self._budget, choice.point, self._trials
        best, baselines = self._trial_at(point), self._baselines.as_trials() if self._baselines else []
        test = compare_methods(self._methods(point), plan.data.test, self._scorer, budget, self._reserve)
        called = {role for result in test["tuned"].results for role in result.calls_by_role} if test else set()
        roles = {
            within(path, name): self._role_report(SearchPath(tuned, path), name, point, name in called)
            for path, search in searches_in(tuned).items()
            for name in search.roles()
            if name in searches_in(self._student)[path].roles()
        }
        losses = self._look_back(tuned, test["tuned"]) if test else []
        for path, cascade in self._cascades.items():
            if not (cascade.note or searches_in(tuned)[path].tuning.screen):
                cascade.note = "the study found no band at which the cascade does as well"
        account = self._store.account()
        return Report(
            test=test,
            roles=roles,
            settings={name: value for name, value in point.items() if not name.endswith(".prompt")},
            trials=trials,
            baselines=baselines,
            evidence=choice.evidence,
            recommended=recommend(best, baselines, plan.goal.token_limit),
            best_trial=best.number if best else None,
            problems={name: len(examples) for name, examples in plan.data._asdict().items()},
            notes=list(self._notes(best, len(trials), capped, test["tuned"].score.n if test else 0)),
            calls=round(account["counted_calls"]),
            tokens=round(account["counted_tokens"]),
            sent_calls=round(account["calls"]),
            sent_tokens=round(account["tokens"]),
            sent_dollars=account["dollars"] if plan.is_priced else None,
            seconds=budget.spent()[3],
            study=self._store.study,
            losses=losses,
            cascades=self._cascades,
        )

    def _look_back(self, tuned: dspy.Module, tested: Evaluation) -> list[Loss]:
        """Run test problems again, from the replies that are kept, for their traces and for where they were lost."""
        examples, losses = self._plan.data.test[: tested.score.n], []
        with self._budget.share("Looking back"):
            # Asked first, so that a store which has gone down costs the traces and not the result.
            if self._plan.traces and self._run_logger.run.params():
                with trace_searches(self._run_logger.experiment):
                    run_many(tuned, examples[: self._plan.traces])
            top = max(1, *tested.scores)
            failed = [example for example, score in zip(examples, tested.scores, strict=True) if score < top]
            for path in searches_in(tuned) if failed and not is_timed(tuned) else ():
                losses += find_losses(SearchPath(tuned, path), failed[:MOST_LOSSES], self._scorer)
        return losses

    def _role_report(self, target: SearchPath, name: str, point: Point, is_called: bool) -> RoleReport:
        student = searches_in(self._student)[target.path]
        role = self._roles.get((target.path, name)) or CompiledRole(note=self._plan.why_not(target.path, name))
        report = describe_role(student, target.search, name, role, self._space.prompt(target.path, name, point))
        if role.finalists and not is_called:
            report.note = "the tuned program never called it in the test"
        elif role.finalists and not same_fields(student, target.search, name):
            report.note = "the tuned strategy goes step by step, with demos cut from the compiled chains"
        elif role.finalists:
            cuts = len(self._budget.cut_short)
            with self._budget.share(f"Testing the {name}"):
                measure_role(report, self._compiler, student, target, name, role)
            if report.after is None and len(self._budget.cut_short) > cuts:
                report.note = "the cap left no room for that"
        return report

    def _notes(self, best: Trial | None, trials: int, capped: bool, tested: int) -> list[str]:
        goal, notes = self._plan.goal, []
        cut = [f"the {within(*key)}" for key, role in self._roles.items() if role.cut_short]
        cut += ["the baselines"] * bool(self._baselines and self._baselines.cut_short)
        if cut:
            notes.append(f"The cap cut short the tuning of {', '.join(cut)}.")
        chains = {
            within(path, "generator") for path, s in searches_in(self._student).items() if s.labelling == "chains"
        }
        if steps := sum(state.role in chains and "state" in state.inputs for state in self._plan.states):
            notes.append(f"{steps} of your states teach single steps, which only a step-wise student learns from.")
        if trials < goal.trials:
            why = "The cap ended the study" if capped else "The study found no new point to try"
            notes.append(f"{why} after {trials} of {goal.trials} trials. This is the best program so far.")
        if capped and trials < 2 and any(role.finalists for role in self._roles.values()):
            notes.append("No compiled prompt had a whole trial. Raise the cap, or use fewer validation problems.")
        if (errors := self._scorer.errors).count:
            notes.append(f"The metric raised on {errors.count} predictions, which scored 0. One was {errors.first}.")
        if tested < len(self._plan.data.test):
            notes.append(f"The cap paid for {tested} of the {len(self._plan.data.test)} test problems.")
        if goal.token_limit is not None and not (
            best and not best.pruned and best.evaluation.tokens <= goal.token_limit
        ):
            notes.append(f"No trial kept within {goal.token_limit:,} tokens a problem. This is the cheapest.")
        if earlier := sum(bool(report.test) for report in self._store.all("report/", Report)):
            notes.append(f"This study's test problems have been used {earlier + 1} times, as it was extended.")
        return notes
