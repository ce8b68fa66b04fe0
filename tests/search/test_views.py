import json

import pytest

import dspy_thoughts as dt
from dspy_thoughts import GraphOfThoughts, Search, TreeOfThoughts, watch
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import adds_up, plays_24, sorts
from fakes.scripted import build


def test_a_search_prints_its_result_and_then_a_tree_with_its_path_marked(search_of):
    head, tree = str(game := search_of("game")).split("\n\n")
    assert head.splitlines()[:3] == ["numbers: 4 5 6 10", f"answer: {game.outputs['answer']}", game.conclusion]
    assert len(tree.splitlines()) == len(game.graph)
    assert [int(line[2:].partition(".")[0]) for line in tree.splitlines() if line.startswith("* ")] == game.path
    assert all(word in tree for word in ("pruned: outside the beam", "illegal: 99", "duplicate of"))
    assert Search.model_validate_json(game.to_json()).model_dump() == game.model_dump()
    assert (game.to_mermaid().count(" --> ") + 3, game.to_mermaid().count(" ==> ")) == (len(game.graph.edges), 3)


@pytest.mark.parametrize(
    ("name", "conclusion"),
    [
        ("game", "The task's own check confirmed it."),
        ("capped", "There is no answer: the cap on calls stopped the search first."),
        ("unsolvable", "There is no answer: the search ended without finding a solution."),
        ("chains", "It won the vote, with "),
        ("overruled", "The answerer wrote the answer from that path."),
        ("unranked", "No verdict of the evaluator could be read"),
        ("deep", "The path was cut after 40 steps"),
    ],
)
def test_the_text_and_the_json_say_what_was_asked_what_was_answered_and_why(search_of, name, conclusion):
    text, data = str(search := search_of(name)), json.loads(search.to_json())
    assert conclusion in data["conclusion"] and data["conclusion"] in text
    assert text.startswith("".join(f"{name}: {value}\n" for name, value in (data["inputs"] | data["outputs"]).items()))
    assert ("\n* " in text) == ("==>" in search.to_mermaid()) == bool(data["outputs"]) == search.answered


def test_every_one_of_40_steps_is_printed(search_of):
    lines = str(search := search_of("deep")).splitlines()
    assert len(search.path) == 41 and all(f"* {id}. {search.graph[id].text}" in "\n".join(lines) for id in search.path)
    assert max(map(len, lines[5:])) < 80


def test_an_unreadable_verdict_is_no_score(search_of):
    search = search_of("unjudged")
    assert {thought.unjudged for thought in search.graph.thoughts} == {None, "Let me think"}
    assert "(not judged" in str(search)


def test_markup_and_control_codes_stay_text_in_a_terminal_and_in_mermaid(search_of):
    rude = search_of("rude")
    rude.graph[1].text = rude.graph[1].text[-30:]
    assert r"[red]\x1b[2J" in str(rude) and "\x1b" not in str(rude)
    labels = [line.partition('["')[2].rpartition('"]')[0] for line in rude.to_mermaid().splitlines()]
    assert not set('<>"`[]{}') & set("".join(labels)) and "#60;" in "".join(labels)


@pytest.mark.parametrize(
    ("program", "inputs"),
    [
        (build(TreeOfThoughts, Game24(), plays_24(0.2)), {"numbers": "4 5 6 10"}),
        (build(GraphOfThoughts, Sorting(), sorts(), use_merge=False), {"numbers": list(range(16))}),
    ],
)
def test_a_callback_gets_each_thought_once_while_the_search_goes_on(program, inputs):
    seen = []
    with watch(lambda thought: seen.append((thought, len(program.lm.engine.calls)))):
        search = program(**inputs).search
    assert sorted(thought.id for thought, _ in seen) == list(range(len(search.graph)))
    assert len({calls for _, calls in seen}) > 2


def test_a_cap_or_a_limit_comes_first_and_no_ranking_is_claimed_without_one():
    capped = build(dt.TreeOfThoughts, "question -> answer: int", adds_up(0.4), branching=3).replace(calls=4)
    search = capped(question="1 + 2 + 3").search
    assert search.conclusion.startswith("The cap on calls") and "ranked" not in search.conclusion
    assert 'id="conclusion" class="cut"' in search.to_html()
    limited = build(dt.TreeOfThoughts, Game24(), plays_24(), max_expansions=2)(numbers="4 5 6 10").search
    assert limited.stop_reason == "max_expansions" and "limit of max_expansions" in limited.conclusion


def test_the_page_holds_an_unreadable_reply_and_what_an_answerer_added():
    unread = build(dt.TreeOfThoughts, "question -> answer: int", lambda call: "No idea")(question="?").search
    cut = build(dt.TreeOfThoughts, "question -> answer: int", adds_up(0), max_depth=2)(
        question="1 + 2 + 3 + 4 + 5"
    ).search
    assert "No idea" in unread.to_html() and "10 + 5 = 15" in cut.to_html().partition("the answerer went on")[2]


def test_a_search_prints_its_doubtful_fields_with_who_said_what(contract):
    expected = [
        "In doubt: 2 of 3 fields.",
        "  terms.rent: 900 (not found in the input)",
        "    a said 900",
        "    b said None",
        "  terms.law: New York (0.62; contract, page 2)",
        "    b, c said New York",
        "    a said Ohio",
    ]
    assert "\n".join(expected) in str(contract)
    contract.graph.thoughts[1:], contract.path = [], [0]
    assert contract.conclusion == "It was merged field by field from 3 records."
    contract.fields["terms.party"].confidence = 0.1
    assert "a said </script>" in str(contract) and "\x1b" not in str(contract)
