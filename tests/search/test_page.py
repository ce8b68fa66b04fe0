"""The page, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from dspy_thoughts.documents.document import Document
from dspy_thoughts.search.diagnosis import LOST, Diagnosis, WrongField
from dspy_thoughts.search.record import FieldResult, Span
from dspy_thoughts.search.views.page import as_page

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser):
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("request", lambda request: trouble.append(request.url))
    page.on("pageerror", trouble.append)
    yield lambda html: (page.set_content(html), page)[1]
    page.close()
    assert not trouble


def box(page, id):
    return page.locator(f".box[data-thought='{id}']")


def selected(page):
    """The selected thought's id, once it is known to be whole in view."""
    inner, outer = page.locator(".box[aria-current]").bounding_box(), page.locator("#graph").bounding_box()
    for start, size in (("x", "width"), ("y", "height")):
        assert outer[start] <= inner[start] and inner[start] + inner[size] <= outer[start] + outer[size]
    return int(page.get_attribute(".box[aria-current]", "data-thought"))


def shown(page):
    return page.locator(".box[data-thought]:not([hidden])").count()


@pytest.mark.parametrize("name", ["game", "chains", "overruled", "deep", "sort", "adaptive"])
def test_it_opens_on_the_inputs_the_outputs_why_and_the_path(show, search_of, name):
    page = show((search := search_of(name)).to_html())
    for part, values in {"#inputs dd": search.inputs, "#outputs dd": search.outputs}.items():
        assert page.inner_text(part).replace(" ", "") == str(*values.values()).replace(" ", "")
        assert page.locator(part).bounding_box()["y"] < 200
    assert page.inner_text("#conclusion") == search.conclusion and page.locator("#votes tr").count() == len(
        search.votes
    )
    assert all(search.graph[id].text in page.text_content("#path") for id in search.path[1:])
    assert selected(page) == search.path[-1] and box(page, search.path[-1]).bounding_box()["width"] > 150


def test_the_path_ends_in_what_was_returned(show, search_of):
    page = show(search_of("overruled").to_html())
    assert page.inner_text("#path").split()[-4:] == ["Answer:", "12", "returned", "13"]
    assert page.inner_text("#returned span") == "13"


@pytest.mark.parametrize("name", ["capped", "unsolvable"])
def test_with_no_answer_nothing_is_winning(show, search_of, name):
    page = show(search_of(name).to_html())
    assert page.inner_text("#conclusion").startswith("There is no answer: ")
    assert "winning" not in page.inner_text("body") and not page.locator(".box[data-status='winning path']").count()


def test_a_thought_shows_its_score_cost_and_why_it_was_dropped(show, search_of):
    page = show((game := search_of("game")).to_html())
    box(page, (pruned := next(t for t in game.graph.thoughts if t.reason == "outside the beam")).id).click()
    facts = (pruned.text, f"{pruned.score:.2f}", f"{pruned.tokens} tokens", "outside the beam")
    assert all(fact in page.inner_text("aside") for fact in facts)
    twin = next(t for t in game.graph.thoughts if t.same_as and t.text != game.graph[t.same_as].text)
    box(page, twin.id).click()
    assert f"State\n{twin.state}" in page.inner_text("#facts")
    page.click("#facts button")
    assert selected(page) == twin.same_as


def test_an_unreadable_verdict_is_marked_and_quoted(show, search_of):
    page = show((search := search_of("unjudged")).to_html())
    box(page, next(thought.id for thought in search.graph.thoughts if thought.unjudged)).click()
    assert "Score\nnot judged\nEvaluator's reply\nLet me think" in page.inner_text("#facts")


@pytest.mark.parametrize(("name", "direction"), [("chinese", "ltr"), ("arabic", "rtl")])
def test_any_script_stays_in_its_box_and_runs_its_own_way(show, search_of, name, direction):
    page = show(search_of(name).to_html())
    label = box(page, 1).locator("span")
    assert label.evaluate("label => label.scrollWidth <= label.parentNode.clientWidth")
    for text in (label, page.locator("#text"), page.locator("#inputs dd"), page.locator("#path button").first):
        assert text.evaluate("text => getComputedStyle(text).direction") == direction


def test_a_long_path_is_walked_both_ways_and_zoomed(show, search_of):
    page = show((search := search_of("deep")).to_html())
    for key, ids in {"ArrowLeft": search.path[-2::-1], "ArrowRight": search.path[1:9]}.items():
        assert [page.keyboard.press(key) or selected(page) for _ in ids] == ids
    page.locator("#facts dt:text('Children') + dd button").first.click()
    assert search.graph[selected(page)].parents == [search.path[8]] and shown(page) == len(search.graph)
    widths = []
    for button in ("#zoom-out", "#zoom-in", "#fit"):
        page.click(button)
        widths.append(box(page, selected(page)).bounding_box()["width"])
    assert widths[2] < widths[0] < widths[1]


def test_find_counts_its_hits_and_shows_one_that_was_hidden(show, search_of):
    page = show((game := search_of("game")).to_html())
    page.fill("#find", "nowhere")
    assert page.inner_text("#hits") == "0 found"
    hits = [thought.id for thought in game.graph.thoughts if "99" in thought.text and thought.id != 99]
    page.uncheck("[data-status=illegal] input")
    page.fill("#find", "99 ")
    hits = [99] * (len(game.graph) > 99) + hits
    page.keyboard.press("Enter")
    assert (page.inner_text("#hits"), selected(page)) == (f"2 of {len(hits)}", hits[1])
    page.fill("#find", "#17")
    assert selected(page) == 17


def test_the_selection_stays_in_view_as_others_are_hidden_or_not_yet_made(show, search_of):
    page = show((game := search_of("game")).to_html())
    box(page, id := max(thought.id for thought in game.graph.thoughts if thought.status == "pruned")).click()
    for tick in page.locator("#statuses input:visible").all():
        tick.uncheck()
        assert selected(page) == id
    for tick in page.locator("#statuses input:visible").all():
        tick.check()
    page.fill("#step", "5")
    assert (selected(page), shown(page)) == (5, 6)


def test_a_graphs_kinds_are_told_apart_with_one_status_each(show, search_of):
    page = show((search := search_of("sort")).to_html())
    looks = [page.locator(f".box[data-operation={kind}]").first for kind in ("split", "aggregate", "generate")]
    assert len({look.evaluate("box => getComputedStyle(box).borderStyle") for look in looks}) == 3
    box(page, draft := next(id for id in search.path if search.graph[id].reason)).click()
    assert page.inner_text("#name") == f"Thought {draft}: winning path" and "Dropped" not in page.inner_text("#facts")
    assert "duplicate" in page.inner_text("#statuses") and "merged" not in page.inner_text("body")


def test_markup_and_scripts_stay_text_in_the_page_and_in_a_notebook(show, search_of):
    rude = search_of("rude")
    for html in (rude.to_html(), rude._repr_html_()):
        frame = show(html).frames[-1]
        frame.wait_for_selector("#name:not(:empty)")
        texts = {frame.text_content(part) for part in ("#text", "#inputs dd", "#outputs dd", "#path button")}
        assert texts == {rude.inputs["question"]}
        assert frame.title().startswith("Search") and not frame.query_selector("img")


def test_the_page_works_at_2000_thoughts(show, search_of):
    page = show((search := search_of("large")).to_html())
    assert shown(page) == len(search.graph) >= 2000 and selected(page) == search.path[-1]
    box(page, 1500).click()
    assert page.inner_text("#text") == search.graph[1500].text
    page.uncheck("[data-status=duplicate] input")
    assert shown(page) == sum(t.status != "merged" or t.id == 1500 for t in search.graph.thoughts)


def in_view(page, selector):
    """The text of the one element, once it is known to be what shows at its place on the screen."""
    assert page.locator(selector).evaluate("""mark => {
        const { x, y, height } = mark.getClientRects()[0];
        return document.elementFromPoint(x + 2, y + height / 2) === mark;
    }""")
    return page.text_content(selector)


def test_a_field_shows_its_confidence_and_who_said_what(show, contract):
    page = show(contract.to_html())
    assert page.locator("#fields .doubtful th").all_inner_texts() == ["terms.law", "terms.rent"]
    page.click("#fields tr:has-text('terms.law')")
    assert "Confidence\n0.62\n" in page.inner_text("#facts")
    assert page.locator("#facts p").all_inner_texts() == ["New York\nb, c", "Ohio\na"]
    page.click("#fields tr:has-text('terms.rent')")
    assert "not found in the input" in page.inner_text("#facts") and not page.locator("#document .current").count()


def test_a_value_leads_to_its_words_in_the_whole_document(show, contract):
    page, text = show(contract.to_html()), contract.inputs["contract"]
    assert "".join(page.locator("#document pre").all_text_contents()) == text.replace("\f", "")
    assert in_view(page, "#document .current") == contract.fields["terms.party"].value
    assert page.title().startswith("Search") and not page.query_selector("img")
    page.click("#fields tr:has-text('terms.law')")
    assert in_view(page, "#document .current") == "New\nYork"
    page.click("#facts button:text('page 3')")
    assert in_view(page, "#document .current") == "New York"
    page.locator("#document mark").first.click()
    assert page.inner_text("#name") == "terms.party"
    page.click("#tabs :text('Graph')")
    box(page, 1).click()
    assert page.text_content("#text") == text[: contract.graph[1].span.end]


def test_a_value_leads_to_its_words_in_an_item_of_a_list(show, contract):
    items = ["Nothing."] * 80 + [{"id": 7, "note": None, "tags": [], "cities": ["Oslo", "Bergen"]}]
    [found] = Document(items).find_all("Bergen")
    fields = {"city": FieldResult(value="Bergen", sources=[Span(field="notes", **found._asdict())])}
    page = show(contract.model_copy(update={"inputs": {"notes": items}, "fields": fields}).to_html())
    assert in_view(page, "#document .current") == "Bergen"


def test_find_scrolls_each_match_in_the_document_into_view(show, contract):
    page = show(contract.to_html())
    page.fill("#find", "new york")
    assert (page.inner_text("#hits"), in_view(page, "#document .current")) == ("1 of 2", "New\nYork")
    page.keyboard.press("Enter")
    assert (page.inner_text("#hits"), in_view(page, "#document .current")) == ("2 of 2", "New York")


@pytest.mark.parametrize("part", ["text", "reply", "observation", "state_text"])
def test_find_scrolls_a_match_in_a_long_thought_into_view(show, search_of, part):
    search = search_of("deep")
    setattr(search.graph[3], part, "İ filler\n" * 200 + "the (needle)\n" + "filler\n" * 200)
    page = show(search.to_html())
    page.fill("#find", "(Needle")
    assert (selected(page), in_view(page, "aside mark")) == (3, "(needle")


def test_a_failures_page_opens_on_the_gold_values_words_and_says_who_had_it(show, contract):
    law, party = (contract.fields[f"terms.{name}"] for name in ("law", "party"))
    spans = {"gold_span": law.sources[1], "answer_span": party.sources[0]}
    wrong = WrongField(path="terms.law", gold="New York", answer=party.value, cause=LOST, votes=law.votes, **spans)
    page = show(as_page(contract, Diagnosis(gold={}, score=0.5, cause=party.value, fields=[wrong])))
    assert page.text_content("#cause") == party.value and not page.query_selector("img")
    assert in_view(page, "#document .current") == "New York" and LOST in page.inner_text("#facts")
    assert page.locator("#facts p").all_inner_texts() == ["New York\nb, c", "Ohio\na"]
    page.click("#facts button:text('answer: contract, page 1')")
    assert in_view(page, "#document .current") == party.value
    page.click("#fields tr:has-text('terms.rent')")
    assert page.inner_text("#name") == "terms.rent"
