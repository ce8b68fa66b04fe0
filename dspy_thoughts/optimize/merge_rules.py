"""The step that learns from gold records how a split input's chunks are merged."""

from dataclasses import dataclass

from dspy_thoughts.data.examples import digest
from dspy_thoughts.documents.learning import Gold, choose_rules, judged_rules, unquoted_fields
from dspy_thoughts.documents.merger import Merger
from dspy_thoughts.documents.parts import Part
from dspy_thoughts.optimize.labels.by_rollouts.chunks import gold_documents, gold_records
from dspy_thoughts.optimize.labels.collect import PROBLEMS_AT_ONCE
from dspy_thoughts.optimize.prompts.compiler import CompiledRole, RoleCompiler
from dspy_thoughts.optimize.search_path import Case, SearchPath
from dspy_thoughts.runtime.copying import copy_of
from dspy_thoughts.signatures.chunks import output_types

MAX_PROBLEMS = 32
# These pick one chunk's value by code, which the evaluator, being compiled later, may do better.
PICKS = ("first", "last", "vote")


@dataclass(frozen=True)
class MergeRulesStep:
    """Finds each field's rule, and the fields that need no quotation. One candidate has no rules."""

    is_idle = False

    def checkpoint_name(self, role: str, so_far: CompiledRole) -> str:
        return f"rules/{role}/{digest([own.identity() for own in so_far.finalists])}"

    def compile(
        self, compiler: RoleCompiler, target: SearchPath, name: str, so_far: CompiledRole
    ) -> CompiledRole | None:
        search, read = target.search, _read(compiler, target)
        role, outputs = search.role(name), output_types(search.signature)
        unquoted = unquoted_fields(outputs, gold_documents(search, compiler.data.train))
        merger = Merger(outputs, role.own_rules, unquoted)
        rules = choose_rules(merger, [(_parts(case), gold) for case, gold in read])
        if not (rules or unquoted):
            return None
        variants: dict[str, dict[str, str]] = {"rules": rules} if rules else {}
        if set(rules.values()).intersection(PICKS):
            variants["judged-rules"] = rules | judged_rules(merger, [path for path in rules if rules[path] in PICKS])
        variants["no-rules"] = {}
        finalists = []
        for label, own in variants.items():
            tuned = copy_of(role)
            tuned.configure(tuned_rules=own, unquoted=tuple(sorted(unquoted)))
            finalists.append(so_far.best(role).with_role(label, tuned, [case.problem_id for case, _ in read]))
        keys = [*so_far.train_keys, *(case.problem_id for case, _ in read)]
        sources = so_far.sources | {"gold records": len(read)}
        return so_far.model_copy(update={"finalists": finalists, "note": None, "train_keys": keys, "sources": sources})


def _read(compiler: RoleCompiler, target: SearchPath) -> list[tuple[Case, Gold]]:
    """Run the generator on the training problems that have a gold record, as far as the cap allows."""
    reader = target.holding(target.search.for_labelling("generator", by_oracle=False))
    examples = [own for own in compiler.data.train if gold_records(target.search, dict(own.items()))][:MAX_PROBLEMS]
    stage, scorer, cases = "Choosing the merge rules", compiler.labeller.scorer, []
    step = 2 if compiler.budget.is_capped else PROBLEMS_AT_ONCE
    with compiler.budget.share(stage):
        for start in range(0, len(examples), step):
            scorer.progress(stage, start, len(examples))
            cases += reader.cases(scorer, examples[start : start + step])
    return [(case, gold_records(target.search, dict(case.example.items()))[0]) for case in cases]


def _parts(case: Case) -> list[Part]:
    return [thought.state for thought in case.graph.thoughts if thought.state]
