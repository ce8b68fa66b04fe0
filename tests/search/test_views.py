import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from dspy_thoughts import GraphOfThoughts, Search, TreeOfThoughts, watch
from dspy_thoughts.tasks import Game24, Sorting
from players import plays_24, sorts
from scripted import build

RUDE = "</script><img src=x onerror='document.title=1'><script>document.title=1</script>\"]; `[red]\x1b[2J{{ 7 * 7 }}"


@pytest.fixture(scope="module")
def game():
    return build(TreeOfThoughts, Game24(), plays_24(0.2), beam_width=12)(numbers="4 5 6 10").search


@pytest.fixture(scope="module")
def rude():
    return build(TreeOfThoughts, "question -> answer", lambda call: RUDE, branching=1, max_depth=2)(question="?").search


def test_a_search_prints_as_a_tree_with_its_path_marked_and_exports(game):
    lines = str(game).splitlines()
    assert len(lines) == len(game.graph) + 1 and sum("── * " in line for line in lines) == len(game.path)
    assert all(word in str(game) for word in ("pruned: outside the beam", "illegal: 99", "merged: same as"))
    assert Search.model_validate_json(game.to_json()).model_dump() == game.model_dump()
    assert (game.to_mermaid().count(" --> ") + 3, game.to_mermaid().count(" ==> ")) == (len(game.graph.edges), 3)


def test_markup_and_control_codes_stay_text_in_a_terminal_and_in_mermaid(rude):
    rude.graph[1].text = RUDE[-30:]
    assert r"[red]\x1b[2J" in str(rude) and "\x1b" not in str(rude)
    labels = [line.partition('["')[2].rpartition('"]')[0] for line in rude.to_mermaid().splitlines()]
    assert not set('<>"`[]{}') & set("".join(labels)) and "#60;" in "".join(labels)
    rude.graph[1].text = RUDE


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


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser):
    page, trouble = browser.new_page(), []
    page.on("request", lambda request: trouble.append(request.url))
    page.on("pageerror", trouble.append)
    yield lambda html: (page.set_content(html), page)[1]
    page.close()
    assert not trouble


def click(page, id):
    page.evaluate(f"() => void cy.center(cy.$id('{id}'))")
    page.click("#graph")


def shown(page):
    return page.evaluate("cy.nodes().not('.hidden').length")


def test_the_page_draws_tells_of_a_thought_and_steps_through_the_search(show, game):
    page = show(game.to_html())
    assert page.evaluate("[cy.nodes().length, cy.edges('.path').length]") == [len(game.graph), 3]
    assert all(kind in page.inner_text("#kinds") for kind in ("winning path", "pruned", "illegal", "merged"))
    click(page, (pruned := next(thought for thought in game.graph.thoughts if thought.reason == "outside the beam")).id)
    facts = (pruned.text, f"{pruned.score:.3f}", f"{pruned.tokens} tokens", "outside the beam")
    assert all(fact in page.inner_text("aside") for fact in facts)
    page.click("#facts button")
    assert page.inner_text("#name").startswith(f"Thought {pruned.parents[0]}:")
    page.click("#next")
    page.keyboard.press("ArrowRight")
    assert (shown(page), page.inner_text("#text")) == (2, game.graph[1].text)


def test_markup_and_scripts_stay_text_in_the_page_and_in_a_notebook(show, rude):
    for html in (rude.to_html(), rude._repr_html_()):
        frame = show(html).frames[-1]
        frame.wait_for_selector("#name:not(:empty)")
        assert json.dumps(frame.text_content("#text")) == json.dumps(RUDE)
        assert frame.title().startswith("Search") and not frame.query_selector("img")


def test_the_page_works_at_2000_thoughts(show):
    def script(call):
        return str(call.rng.randrange(40))

    tree = build(TreeOfThoughts, "q -> answer", script, branching=13, max_depth=3, beam_width=None)
    search = tree.replace(calls=9000, branching=16)(q="?").search
    page = show(search.to_html())
    assert shown(page) == len(search.graph) >= 2000 and page.evaluate("cy.zoom()") >= 0.7
    click(page, 1500)
    assert page.inner_text("#text") == search.graph[1500].text
    page.uncheck("#show-merged")
    assert shown(page) == sum(thought.status != "merged" for thought in search.graph.thoughts)
