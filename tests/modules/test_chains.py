import json
from pathlib import Path

import dspy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dspy_thoughts as dt
from dspy_thoughts import ChainOfThought, GraphOfThoughts, GraphTask, SelfConsistency, TreeOfThoughts, load
from dspy_thoughts.search.steps import cut_into_steps
from dspy_thoughts.tasks import Game24, Math
from fakes.players import adds_up
from fakes.scripted import CutOff, build

SUM = "question -> answer: int"
FORMATS = Path(__file__).parents[1] / "formats"


def chain(answer, *steps):
    return "Reasoning: " + "\n".join(steps or ["Think."]) + f"\nAnswer: {answer}"


def sampling(replies, module=TreeOfThoughts, task=SUM, values=None, fork=None, **settings):
    """Gives the replies in turn. A number stands for a chain that ends in it."""
    replies = iter(replies)

    def script(call):
        if call.role == "evaluator":
            return values(call.field("Candidate"))
        if call.start:
            return fork(call.start)
        return reply if isinstance(reply := next(replies), str) else chain(reply)

    return build(module, task, script, concurrency=1, **settings)


def votes(pred):
    return [(vote.outputs["answer"], vote.votes) for vote in pred.search.votes]


@pytest.mark.parametrize("adapter", ["compact", "xml"])
def test_the_first_chain_is_a_chain_of_thoughts_own_request(adapter):
    modules = TreeOfThoughts, ChainOfThought
    tree, one = (build(module, SUM, adds_up(0)).replace(adapter=adapter, concurrency=1) for module in modules)
    tree(question="1 + 2"), one(question="1 + 2")
    assert tree.lm.engine.calls[0] == one.lm.engine.calls[0]


def test_a_flawless_model_adds_nine_terms_in_two_calls_and_the_result_is_a_tree():
    tree = build(TreeOfThoughts, SUM, adds_up(0))
    with dspy.context(trace=[]):
        pred, trace = tree(question=" + ".join("123456789")), dspy.settings.trace
    search = pred.search
    assert (pred.answer, search.calls, search.stop_reason, search.confidence) == (45, 2, "completed", 0.75)
    assert [search.graph[id].text for id in search.path[-2:]] == ["36 + 9 = 45", "Answer: 45"]
    assert len(search.path) == 10 and len(search.graph) == 11 and len(pred.reasoning.splitlines()) == 8
    assert [(role, outputs.answer) for role, _, outputs in trace] == [(tree.generator, 45)]


@pytest.mark.parametrize("module", [TreeOfThoughts, SelfConsistency])
@pytest.mark.parametrize(
    ("replies", "lead", "rounds", "winner"),
    [
        ([1, 1], 2, [2], 1),
        ([1, 2, 2, 2], 2, [2, 2], 2),
        ([1, 2, 3, 2, 2], 2, [2, 2, 1], 2),
        ([1, 2, 1, 1, 1], 3, [3, 2], 1),
        ([1, "", CutOff("Answer: 1"), 1], 2, [2, 1, 1], 1),
        ([1, 2, 2, 1, 3, 4], 2, [2, 2, 2], 1),
        ([1] * 6, None, [6], 1),
    ],
)
def test_each_round_sends_the_fewest_chains_that_could_settle_it(module, replies, lead, rounds, winner, monkeypatch):
    from dspy_thoughts.runtime.client import ModelClient

    sizes, ask = [], ModelClient.ask
    monkeypatch.setattr(ModelClient, "ask", lambda client, asks: sizes.append(len(asks)) or ask(client, asks))
    assert sampling(replies, module, samples=6, lead=lead)(question="?").answer == winner
    assert [size for size in sizes if size] == rounds


def test_without_a_lead_self_consistency_draws_every_sample_and_with_one_a_graph_stops_too():
    assert sampling([1] * 5, SelfConsistency)(question="?").search.calls == 5
    graph = sampling([1] * 9, GraphOfThoughts, samples=9, lead=2, aggregation="vote", rounds=0)
    assert graph(question="?").search.calls == 2


def test_a_reply_of_thousands_of_lines_takes_room_in_proportion():
    reply = "Reasoning: " + "One more.\n" * 6000 + "Answer: 3"
    pred = build(TreeOfThoughts, "question -> answer: int", lambda call: reply, samples=1)(question="?")
    assert pred.answer == 3 and pred.reasoning.count("One more.") == 6000
    assert sum(len(thought.state.steps) for thought in pred.search.graph.thoughts) < 25_000


def test_the_votes_and_the_confidence_are_in_the_result():
    pred = sampling([1, 2, 2, 2])(question="?")
    assert votes(pred) == [(2, 3), (1, 1)] and pred.search.confidence == pytest.approx(4 / 6)
    assert pred.search.graph[pred.search.votes[1].thoughts[0]].reason == "lost the vote"
    assert (
        "votes 3 to 1, uncalibrated confidence 0.67" in str(pred.search) and json.loads(pred.search.to_json())["votes"]
    )


def test_at_a_cap_the_vote_so_far_stands():
    pred = sampling([1, 2, 2]).replace(calls=3)(question="?")
    assert (pred.answer, pred.search.stop_reason) == (2, "max_calls")


class Root(GraphTask):
    signature = "question -> answer: int"

    def score(self, inputs, outputs):
        return float(outputs["answer"] ** 2 == int(inputs["question"]))


def test_a_checker_outranks_any_majority_and_ends_the_search_at_once():
    search = (pred := sampling([6, 6, 6, 7, 6], task=Root())(question="49")).search
    assert (pred.answer, search.calls, search.stop_reason, search.confidence) == (7, 4, "solved", 1)
    assert search.by_code == ["score"] and sampling([6] * 8, task=Root())(question="49").search.confidence == 0


def test_long_text_gets_a_few_chains_and_the_evaluators_choice_and_says_so():
    essays = [chain(f"{word} " * 40) for word in ("dull", "fine", "poor")]
    pred = sampling(essays, task="question -> answer", values=lambda text: 0.9 if "fine" in text else 0.2)(question="?")
    assert (pred.answer[:4], pred.search.calls_by_role) == ("fine", {"evaluator": 3, "generator": 3})
    assert (
        not pred.search.votes
        and pred.search.confidence == pytest.approx(0.9)
        and "no majority" in pred.search.summary()
    )


def test_a_long_explanation_beside_a_short_answer_does_not_split_the_vote():
    replies = [f"Reasoning: Hm.\nWhy: {f'{word} ' * 20}\nAnswer: 4" for word in ("this", "that")]
    assert votes(sampling(replies, task="question -> why, answer: int")(question="?")) == [(4, 2)]


RIGHT = chain(24, "There are 3 boxes.", "3 * 4 = 12 pens.", "12 * 2 = 24 in all.")
WRONG = chain(26, "So there are 3 boxes.", "3 * 4 = 12 pens.", "12 * 2 = 26 in all.")


def test_a_fork_goes_on_from_the_last_step_before_chains_disagree():
    tree = sampling([WRONG, RIGHT], fork=lambda start: "Twice that is 24.\nAnswer: 24", strategy="chains", branching=2)
    pred = tree(question="?")
    starts = {call.start for call in tree.lm.engine.calls[2:]}
    assert starts == {text.partition("12 * 2")[0] for text in (WRONG, RIGHT)} and pred.search.calls == 6
    assert votes(pred) == [(24, 3), (26, 1)]


def test_forks_of_one_prefix_share_one_vote():
    replies, settings = [RIGHT, chain(26, "There are 3 boxes.", "So 26."), 24, 24], {"branching": 5, "beam_width": 1}
    pred = sampling(replies, fork=lambda start: "Answer: 26", strategy="chains", samples=9, **settings)(question="?")
    assert votes(pred) == [(24, 3), (26, 2)] and pred.search.calls == 9


def test_the_evaluator_is_asked_only_when_told_to_and_only_in_doubt():
    def values(candidate):
        return 0.9 if candidate == "Answer: 2" else 0.1

    assert sampling([1, 2, 1, 1], values=values)(question="?").search.calls_by_role == {"generator": 4}
    assert sampling([1, 1], values=values, use_evaluator=True)(question="?").search.calls == 2
    assert sampling([1, 2, 1], values=values, use_evaluator=True, samples=3)(question="?").answer == 2


def test_with_an_evaluator_a_fork_goes_on_from_before_its_value_drops():
    def values(candidate):
        return 0.1 if "26" in candidate or "5" in candidate else 0.9

    other = chain(5, "It is 5.")
    tree = sampling([WRONG, other], values=values, fork=lambda start: "Answer: 24", use_evaluator=True, branching=1)
    assert tree.replace(samples=3)(question="?").answer == 24
    assert [call.start for call in tree.lm.engine.calls if call.start] == [WRONG.partition("12 * 2")[0]]


@given(st.text(alphabet="aB1. \n:*$`\\[]", max_size=40))
def test_steps_join_up_to_the_text_again(text):
    assert "".join(cut_into_steps(text)) == (text if text.strip() else "")


def test_a_step_is_a_line_or_a_sentence_with_its_heading_and_its_formula():
    text = "First, the pens:\n\\[\n3.5 * 4\n\\]\n\n2. Then add. It is 15."
    assert cut_into_steps(text) == ["First, the pens:\n\\[\n3.5 * 4\n\\]\n\n", "2. Then add.", " It is 15."]


@pytest.mark.parametrize(
    ("settings", "strategy", "forks"),
    [
        ({}, "chains", False),
        ({"temperature": 1, "scoring": "verdict"}, "chains", False),
        ({"branching": 2}, "beam", False),
        ({"beam_width": 3}, "beam", False),
        ({"max_depth": 6}, "beam", False),
        ({"strategy": "mcts"}, "mcts", False),
        ({"strategy": "chains", "branching": 2}, "chains", True),
        ({"lead": 3, "beam_width": 1}, "chains", True),
    ],
)
def test_chains_are_the_default_until_a_step_wise_setting_is_given(settings, strategy, forks):
    tree = TreeOfThoughts(SUM, **settings)
    assert (tree.settings.strategy, getattr(tree.settings, "forks", False)) == (strategy, forks)
    assert ("step" in tree.generator.signature.fields) == (strategy != "chains")


def test_once_a_tree_is_built_only_its_strategy_setting_changes_its_strategy():
    assert TreeOfThoughts(SUM).replace(max_depth=4).replace(branching=3).settings.strategy == "chains"
    with pytest.raises(
        ValueError, match=r"'samples' does not apply to the strategy beam\. It goes with: chains, ab_mcts"
    ):
        TreeOfThoughts(SUM, branching=3).replace(samples=8)
    depth_first = TreeOfThoughts(Game24, branching=4).replace(strategy="dfs")
    assert depth_first.settings.branching == 4 and depth_first.replace(strategy="beam").settings.beam_width == 5


def test_demos_are_not_dropped_in_silence():
    tree = TreeOfThoughts(SUM)
    tree.generator.demos = [{"question": "1 + 1", "reasoning": "Add.", "answer": 2}]
    with pytest.warns(UserWarning, match="fields of the generator, so its demos are dropped"):
        assert not tree.replace(strategy="beam").generator.demos and tree.generator.demos


@pytest.mark.parametrize(
    ("method", "settings"),
    [(TreeOfThoughts, {"strategy": "beam", "lead": 5}), (dt.Direct, {"parts": 4}), (dt.SelfConsistency, {"rounds": 2})],
)
def test_a_setting_that_does_not_apply_is_refused(method, settings):
    with pytest.raises(ValueError, match="does not apply"):
        method(SUM, **settings)


def test_a_task_with_rules_goes_step_by_step_and_one_without_by_chains():
    assert [TreeOfThoughts(task).settings.strategy for task in (Game24, Math)] == ["beam", "chains"]
    with pytest.raises(ValueError, match="cannot be searched by whole chains"):
        TreeOfThoughts(Game24, strategy="chains")


@pytest.mark.parametrize(
    ("role", "signature"),
    [
        ("generator", "question, state -> step"),
        ("evaluator", "question, state, candidate -> value: float"),
        ("answerer", "question, state -> answer: int"),
    ],
)
def test_a_role_for_steps_leaves_the_strategy_as_it_is_and_is_warned_of(role, signature):
    tree = TreeOfThoughts(SUM)
    setattr(tree, role, dspy.ChainOfThought(signature))
    assert tree.settings.strategy == "chains"
    assert tree.validate_settings({}) == [f'Chains do not call your {role} as it is. Give strategy="beam".']


def test_a_pipeline_takes_the_beam_that_was_saved_into_its_default_tree():
    stored, pipeline = json.loads((FORMATS / "program-1.json").read_text()), dspy.Module()
    pipeline.solve = TreeOfThoughts(SUM)
    pipeline.load_state({f"solve.{name}": part for name, part in stored.items()})
    assert pipeline.solve.dump_state() == load(FORMATS / "program-1.json").dump_state()
    assert "step" in pipeline.solve.generator.signature.fields
