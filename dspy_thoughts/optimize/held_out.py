"""The last step of a tuning, and the only one that touches the test problems."""

from collections.abc import Sequence
from random import Random
from typing import get_origin

import dspy

from dspy_thoughts.eval.evaluation import Evaluation, score_all
from dspy_thoughts.eval.evaluator import DepthReport, Valued, report_by_depth
from dspy_thoughts.eval.intervals import paired_gain
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.baselines import ChainOfThought, Direct
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.modules.valuing import model_of
from dspy_thoughts.optimize.labels import collect
from dspy_thoughts.optimize.prompts import UNTUNED, role_score, try_role
from dspy_thoughts.optimize.report import RoleReport
from dspy_thoughts.optimize.roles import CompiledRole
from dspy_thoughts.optimize.runner import Runner
from dspy_thoughts.optimize.sampling import thinned
from dspy_thoughts.optimize.study import Trial

# A role is measured on at most this many states, from searches that stop once they have this many of each label.
MEASURED_STATES = 200
ENOUGH = 24


def compare_methods(
    runner: Runner, student: SearchModule, tuned: SearchModule, test: Sequence[dspy.Example]
) -> dict[str, Evaluation]:
    found = {}
    kinds = {name: get_origin(field.annotation) for name, field in student.signature.output_fields.items()}
    if all(kind in (list, set, dict) for kind in kinds.values()):
        nothing = dspy.Prediction(**{name: kind() for name, kind in kinds.items() if kind})
        found["empty answer"] = score_all(student, runner.metric, runner.judge, test, [nothing] * len(test))
    lm = model_of(getattr(student, "generator", student), student.default_lm())
    shared = student.settings.model_dump(include={"concurrency", "adapter", "max_tokens"})
    methods = {
        "direct": Direct(student.task, lm=lm, **shared),
        "chain of thought": ChainOfThought(student.task, lm=lm, **shared),
        "untuned": student,
        "tuned": tuned,
    }
    return found | {name: runner.evaluate(program, test, f"Testing: {name}") for name, program in methods.items()}


def measure_role(
    runner: Runner, student: SearchModule, best: Trial, name: str, role: CompiledRole, test: Sequence[dspy.Example]
) -> RoleReport:
    """The role before and after, on the same states: those that the tuned search meets on the test problems."""
    if not role.finalists:
        return RoleReport(prompt=UNTUNED, note=role.note)
    tuned, prompt, train = best.program, best.prompts[name], role.train
    if not any(name in pred.search.calls_by_role for pred in runner.predict(tuned, test, "Testing: tuned")):
        return RoleReport(prompt=prompt, train_states=len(train), note="the tuned settings never call it")
    # The tuned tree has searched every test problem already, so all its states come free.
    enough = None if isinstance(tuned, TreeOfThoughts) and name == "evaluator" else ENOUGH
    found = collect(runner, tuned, name, test, enough, f"Labelling test states: {name}")
    limit = MEASURED_STATES if name == "evaluator" else MEASURED_STATES // 4
    states = [state for beam in thinned(found, limit, Random(0)) for state in beam]
    report = RoleReport(prompt=prompt, train_states=len(train), test_states=len(states))
    if not states:
        return report
    trained_on = {state.key for state in train} - {None}
    report.shared_states = sum(state.key in trained_on for state in states)
    tried = []
    for done, program in enumerate((student, tuned)):
        runner.progress(f"Testing the {name}", done, 2)
        tried.append(try_role(program, name, getattr(program, name), states))
    runner.progress(f"Testing the {name}", 2, 2)
    report.before, report.after = map(role_score, tried)
    if prompt == UNTUNED and (rival := next((p for p in role.finalists if p.name != UNTUNED), None)):
        report.passed_over = role_score(try_role(tuned, name, rival.role, states))
    if states[0].grade:
        report.gain = paired_gain(*([grade for _, grade in valued] for valued in reversed(tried)))
    else:
        report.depths_before, report.depths_after = _by_depth(student, tried[0]), _by_depth(tuned, tried[1])
    return report


def _by_depth(program: SearchModule, valued: list[Valued]) -> list[DepthReport]:
    if calibration := program.tuning.calibration:
        valued = [(state, calibration.probability(value, state.depth)) for state, value in valued]
    if isinstance(program, TreeOfThoughts):
        return report_by_depth(valued, program.settings.beam_width, program.settings.threshold)
    return report_by_depth(valued, program.settings.keep, None)
