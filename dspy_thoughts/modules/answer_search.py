"""The base of the methods on whole answers: the graph, and the baselines. Each is a short plan on a `GraphRun`."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

import dspy

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.field_split import check_field
from dspy_thoughts.modules.runs.fitting import truncated
from dspy_thoughts.modules.runs.graph import GraphRun
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.tunable import Labelling
from dspy_thoughts.roles.aggregators import Aggregator
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.user_code import with_blocking_methods
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.settings import AnswerSettings, GraphSettings
from dspy_thoughts.search.tasks import GraphTask, Values, defines
from dspy_thoughts.signatures import graph as roles
from dspy_thoughts.signatures.derive import Signature
from dspy_thoughts.signatures.records import record_type_of

S = TypeVar("S", bound=AnswerSettings)


class AnswerSearch(SearchModule[S]):
    role_names: ClassVar[tuple[str, ...]] = ("generator",)

    def plan(self, run: GraphRun) -> list[Thought]:
        """Return answers to `run.root`."""
        raise NotImplementedError

    @property
    def rules(self) -> GraphTask:
        return with_blocking_methods(self.task) if isinstance(self.task, GraphTask) else GraphTask()

    @property
    def run_settings(self) -> GraphSettings:
        """The settings that a run's operations default to. Those that this method lacks have the graph's defaults."""
        return GraphSettings.model_construct(**vars(self.settings))

    @property
    def takes_models(self) -> bool:
        return True

    def initial_settings(self, given: Mapping[str, Any]) -> Values:
        """Records are merged field by field. That needs no evaluator, so only an answer with a complaint is refined."""
        values = super().initial_settings(given)
        is_merged_by_task = any(defines(self.task, method) for method in ("split", "merge", "score"))
        is_record = "aggregator" in self.role_names and record_type_of(self.signature) and not values.get("split")
        if is_record and not is_merged_by_task and not values.keys() & {"aggregation", "threshold", "rounds", "keep"}:
            values["aggregation"] = "fields"
        return self._checked({"threshold": 0} | values if values.get("aggregation") == "fields" else values)

    def changed_settings(self, changes: Mapping[str, Any]) -> Values:
        values = super().changed_settings(changes)
        if values.get("split") and values["aggregation"] == "fields" and "aggregation" not in changes:
            values["aggregation"] = "merge"
        elif "aggregation" in changes and not values.get("split"):
            values |= {
                name: own for name, own in self._defaults_for(values["aggregation"]).items() if name not in changes
            }
        return self._checked(values)

    def _defaults_for(self, aggregation: str) -> Values:
        """Return the defaults that change with the aggregator. At a threshold of 0, a prompted one is never asked."""
        own, usual = self.run_settings, GraphSettings.model_construct()
        if (own.aggregation == "fields") == (aggregation == "fields"):
            return {}
        if aggregation != "fields":
            return {"threshold": own.threshold or usual.threshold}
        is_usual = own.samples == usual.samples and len(self.models) > 1
        return {
            "threshold": 0 if own.threshold == usual.threshold else own.threshold,
            "samples": len(self.models) if is_usual else own.samples,
        }

    def assign_role(self, name: str, module: dspy.Module) -> None:
        """An aggregator brings its defaults, as its keyword does. A plain module takes the place of a field merge."""
        if name == "aggregator" and name in self.roles() and not self.run_settings.split:
            if isinstance(module, Aggregator):
                self.change_settings({"aggregation": module.as_keywords()["aggregation"]})
            elif self.merger.merges_fields:
                self.change_settings({"aggregation": "merge"})
        super().assign_role(name, module)

    @property
    def samples_records(self) -> bool:
        has_parts = self.run_settings.split or defines(self.task, "split")
        can_merge = "aggregator" in (*self.roles(), *self.optional_roles)
        return bool(can_merge and not has_parts and record_type_of(self.signature))

    def default_samples(self) -> int | None:
        return len(self.models) if self.run_settings.aggregation == "fields" and len(self.models) > 1 else None

    def _checked(self, values: Values) -> Values:
        for setting in ("split", "truncate"):
            if values.get(setting):
                check_field(self.signature, setting, values[setting])
        return values

    def role_signatures(self) -> dict[str, Signature]:
        user: Any = self.signature
        reasoning = self.settings.reasoning
        makers = {
            "generator": lambda: roles.generate_signature(user, reasoning),
            "evaluator": lambda: roles.score_signature(user, defines(self.rules, "observation")),
            "aggregator": lambda: roles.aggregate_signature(user, reasoning),
            "refiner": lambda: roles.refine_signature(user, reasoning),
        }
        return {name: makers[name]() for name in self.role_names if not (name == "refiner" and self.searches_a_module)}

    @property
    def labelling(self) -> Labelling:
        return "parts"

    @property
    def has_oracle(self) -> bool:
        return defines(self.rules, "oracle")

    def single_path(self) -> Self:
        return self.replace(**self.settings.applicable({"samples": 1, "keep": 1, "rounds": 0}))

    def for_labelling(self, role: str, by_oracle: bool) -> Self:
        if role == "generator" and by_oracle:
            return self.replace(calls=0)  # Splitting takes no model.
        if role in ("generator", "answerer", "aggregator"):
            return super().for_labelling(role, by_oracle)
        # The study may turn these up, so the evaluator has to have seen rivals, and the refiner drafts.
        own = self.run_settings
        return self.replace(**self.settings.applicable({"samples": max(2, own.samples), "rounds": max(1, own.rounds)}))

    def pruning(self) -> tuple[int | None, float | None]:
        return self.run_settings.keep, None

    def most_calls(self, inputs: Values) -> int | None:
        """An input that is cut to fit may be refused, and asked again."""
        built_in = self.plan.__module__.startswith("dspy_thoughts.")
        is_cut = self.run_settings.split or self.settings.truncate
        return self._planned_calls(inputs) if built_in and not is_cut else None

    def _planned_calls(self, inputs: Values) -> int | None:
        return None

    def _new_run(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> GraphRun:
        return GraphRun(self, inputs, client, graph)

    def search(self, inputs: Values, client: ModelClient, graph: ThoughtGraph) -> Outcome:
        run = self._new_run(truncated(self, inputs, client) if self.settings.truncate else inputs, client, graph)
        return run.follow(self.plan)
