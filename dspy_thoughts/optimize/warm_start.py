"""Read a finished tuning from its MLflow run, to pick another of its programs or to warm start from it."""

import json
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import dspy

from dspy_thoughts.data.examples import problem_id
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.lm.dspy_internals import Responses
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.migrations import upgrade_program
from dspy_thoughts.modules.pipelines import searches_in, within
from dspy_thoughts.modules.saving.files import write_whole
from dspy_thoughts.modules.saving.manifest import read_loras
from dspy_thoughts.optimize.candidate import predictors_of
from dspy_thoughts.optimize.migrations import roles_in_program
from dspy_thoughts.optimize.prompts.compiler import CompiledRole
from dspy_thoughts.optimize.report.artifacts import FORMAT, LEARNT, PROGRAM, REPLIES, REPORT, Learnt, unpacked
from dspy_thoughts.optimize.report.report import Report
from dspy_thoughts.optimize.study.space import Point
from dspy_thoughts.optimize.study.trials import Trial, pareto_front
from dspy_thoughts.roles.base import Role
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.search.tasks import class_name
from dspy_thoughts.tracking.records import TuningArtifacts


class EarlierRun:
    def __init__(self, run: str) -> None:
        self._files = TuningArtifacts(run)
        self.id, self.name, self.metric = self._files.id, self._files.name, self._files.params.get("metric")
        self.report = Report.model_validate_json(self._files.read(REPORT) or b"{}")

    @cached_property
    def _tuned(self) -> dict[str, Any]:
        return json.loads(self._files.read(PROGRAM) or b"{}")

    @property
    def is_pipeline(self) -> bool:
        return "dspy_thoughts" not in self._tuned.get("metadata", {})

    def best_within(self, tokens: float | None, dollars: float | None) -> Trial:
        """Return the best trial under the limits. A pipeline's baselines are excluded: its class cannot load them."""
        report = self.report.model_copy(update={"baselines": []}) if self.is_pipeline else self.report
        return report.best_within(tokens, dollars)

    def save_program(self, name: str, path: Path) -> None:
        """Save the program of a trial or of a tested method, with any weights beside it."""
        program = self._files.read(PROGRAM) or b"" if name == "tuned" else self._files.read_of_child(name, PROGRAM)
        for file in self._files.names():
            checksum = Path(file).stem.rpartition("-")[2]
            if file.endswith(".safetensors") and checksum.encode() in program:
                write_whole(path.with_name(file), self._files.read(file) or b"")
        write_whole(path, program)

    def program_like(self, student: dspy.Module) -> dspy.Module:
        """Return the run's tuned program, loaded into a copy of the student. Raises ValueError if it does not fit."""
        saved = self._tuned.get("metadata", {}).get("dspy_thoughts", {}).get("module")
        if saved != (class_name(type(student)) if isinstance(student, SearchModule) else None):
            raise ValueError("it is another kind of program")
        program = copy_of(student)
        with tempfile.TemporaryDirectory() as folder:
            self.save_program("tuned", file := Path(folder, PROGRAM))
            state = json.loads(file.read_bytes())
            try:
                if not self.is_pipeline:
                    read_loras(state := upgrade_program(state), file.parent)
                program.load_state(state)
            except LookupError as error:
                raise ValueError(f"it has no {error}") from None
            for _, role in program.named_sub_modules(Role):
                role.load_files(file.parent)
        for path, search in searches_in(program).items():
            search.tuning.model = searches_in(student)[path].tuning.model
        return program

    def points(self) -> list[Point]:
        """Return the configurations to try again: the chosen one, then the rest of the Pareto front, best first."""
        chosen = [trial for trial in self.report.trials if trial.number == self.report.best_trial]
        front = pareto_front([trial for trial in self.report.trials if trial.point])
        return list({trial.number: trial.point for trial in chosen + front[::-1] if trial.point}.values())

    def replies(self) -> dict[str, Responses]:
        return unpacked(file) if (file := self._files.read(REPLIES)) else {}

    @cached_property
    def learnt(self) -> Learnt:
        file = self._files.read(LEARNT) or b"{}"
        if json.loads(file).get("format", FORMAT) > FORMAT:
            raise ValueError(f"The run {self.name} has a format newer than {FORMAT}. Upgrade dspy-thoughts.")
        return Learnt.model_validate_json(file)

    def roles_for(self, student: dspy.Module) -> dict[str, CompiledRole]:
        """Return the compiled roles, by `PATH.ROLE`."""
        prompts = {name: role.prompt for name, role in self.report.roles.items()}
        found = self.learnt.roles if self.learnt.train else roles_in_program(self._tuned, prompts)
        for path, search in searches_in(student).items():
            for role in search.roles():
                name, predictors = within(path, role), predictors_of(search.role(role))
                for prompt in found[name].finalists if name in found else ():
                    sizes = [len(wording.signature["fields"]) for wording in prompt.wordings]
                    if sizes != [len(predictor.signature.fields) for predictor in predictors]:
                        raise ValueError(f"The run {self.name} tuned a program whose {name} has other fields.")
        return found

    def check_unseen(self, data: Splits) -> None:
        """Raise ValueError if the earlier run was tuned on any of these validation or test problems."""
        trained = set(self.learnt.train)
        validated = {result.problem_id for trial in self.report.trials for result in trial.evaluation.results}
        for name, examples, seen in ("validation", data.val, trained), ("test", data.test, trained | validated):
            if count := len(seen.intersection(map(problem_id, examples))):
                raise ValueError(f"The run {self.name} was tuned on {count} of these {name} problems. Keep its splits.")
