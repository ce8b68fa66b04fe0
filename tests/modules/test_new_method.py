"""A new method is one class, which the tuner has never heard of."""

import dspy

from dspy_thoughts import ThoughtTuner
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.runtime.asks import Ask
from dspy_thoughts.search.settings import GraphSettings
from fakes.players import numbers, sums
from fakes.scripted import build


class DraftAndChoose(SearchModule[GraphSettings]):
    settings_type = GraphSettings

    def role_signatures(self):
        return {"drafter": self.signature, "chooser": self.signature.append("drafts", dspy.InputField(), str)}

    def tuning_space(self):
        return {"samples": [2, 4]}

    def search(self, inputs, client, graph):
        root, client.ledger.keep_room = graph.add("start", [], inputs=inputs), True
        drafts = client.ask([Ask("drafter", self.drafter, inputs, n) for n in range(self.settings.samples)])
        shown = ", ".join(str(draft.outputs["answer"]) for draft in drafts if not draft.fault)
        choice = client.ask_last(Ask("chooser", self.chooser, {**inputs, "drafts": shown}))
        answer = graph.add("aggregate", [root], outputs=client.answer_in(choice, self.signature))
        return Outcome(answer.outputs, [root, answer], trace=drafts[0].trace + choice.trace)


def test_its_own_roles_and_space_are_tuned(workdir):
    def script(call):
        return str(sum(numbers(call.field("Question"))) + (not call.demos and call.rng.random() < 0.5))

    student = build(DraftAndChoose, "question -> answer: int", script)
    tuned = ThoughtTuner(trials=4, candidates=1, demos=2, baselines=False, ablations=False).compile(
        student, trainset=sums(40)
    )
    assert tuned.chooser.demos and tuned.report.test["tuned"].score.mean == 1
    assert {trial.point.get("samples") for trial in tuned.report.trials} & {2, 4}
