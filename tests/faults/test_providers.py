"""Faults, through the real HTTP path."""

import json
import threading
import time
from collections import Counter
from random import Random

import dspy
import pytest
from dspy.utils.exceptions import LMError

from dspy_thoughts import (
    Budget,
    Direct,
    GraphOfThoughts,
    SelfConsistency,
    ThoughtTuner,
    TreeOfThoughts,
    evaluate,
    set_price,
)
from dspy_thoughts.optimize.store import Store
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import adds_up, plays_24, reasons, sorts, sums, writes_prompts
from fakes.scripted import CutOff
from fakes.server import Fault, Server

SUM = "question -> answer: int"
FATAL = {
    "bad key": Fault(401, "Incorrect API key", "invalid_api_key"),
    "unknown model": Fault(404, "The model does not exist", "model_not_found"),
    "quota": Fault(429, "You exceeded your quota", "insufficient_quota"),
    "daily limit": Fault(429, "Try again tomorrow", Retry_After=40_000),
    "dead server": Fault(0),
    "broken server": Fault(503, "No healthy upstream"),
}


def flaky(rate=0.3, refused=None):
    """A request fails at that rate, in any of four ways, and no more than three times."""
    seen = Counter()

    def before(body, headers):
        seen[key := json.dumps(body)] += 1
        if seen[key] <= 3 and (rng := Random(f"{body['messages']} {body.get('seed')} {seen[key]}")).random() < rate:
            fault = rng.choice([Fault(429, "Slow down", Retry_After=0.01), Fault(500), Fault(503), Fault(0)])
            if fault.status == 429 and refused is not None:
                refused.append(body)
            raise fault

    return before


def on(server, module=TreeOfThoughts, task=SUM, **settings):
    return module(task, lm=server.lm(), adapter="compact", **settings)


@pytest.mark.parametrize(
    ("module", "task", "script", "inputs"),
    [
        (TreeOfThoughts, Game24(), plays_24(0.3), {"numbers": "4 5 6 10"}),
        (TreeOfThoughts, SUM, adds_up(), {"question": "1 + 2 + 3"}),
        (GraphOfThoughts, Sorting(), sorts(0.3), {"numbers": list(range(64))[::-1]}),
    ],
)
def test_requests_that_succeed_on_retry_give_the_graph_of_a_clean_run(module, task, script, inputs):
    with Server(script) as clean, Server(script, before=flaky()) as faulty:
        first, second = (on(server, module, task)(**inputs).search for server in (clean, faulty))
    assert (second.graph.model_dump(), second.calls, second.tokens) == (
        first.graph.model_dump(),
        first.calls,
        first.tokens,
    )
    assert second.retries == len(faulty.requests) - len(clean.requests) > 0


def test_retry_after_is_honoured_up_to_the_time_budget():
    times = []

    def before(body, headers):
        times.append(time.monotonic())
        if len(times) % 2:
            raise Fault(429, "Slow down", Retry_After=0.4 if len(times) == 1 else 300)

    with Server(reasons, before=before) as server:
        assert on(server, Direct)(question="1 + 2").answer and times[1] - times[0] >= 0.4
        assert on(server, Direct, budget=Budget(seconds=60))(question="1 + 2").search.stop_reason == "max_seconds"
    assert len(times) == 3


@pytest.mark.parametrize("works_for", [0, 60])
@pytest.mark.parametrize("fault", FATAL)
def test_an_outage_stops_an_evaluation_within_40_requests(fault, works_for):
    def before(body, headers):
        if len(server.requests) > works_for:
            raise FATAL[fault]

    with Server(adds_up(), before=before, delay=0.01) as server, pytest.raises(LMError):
        evaluate(on(server), sums(200))
    time.sleep(0.1)  # for any request that should not come
    assert len(server.requests) - works_for <= 40


def test_a_dead_server_is_no_score_under_a_short_time_budget(monkeypatch):
    monkeypatch.setattr("dspy_thoughts.lm.retries.FIRST_PAUSE", 100)
    with Server(reasons) as server:
        program = on(server, budget=Budget(seconds=5))
    with pytest.raises(LMError):
        evaluate(program, sums(2))


@pytest.mark.parametrize(
    ("stage", "teleprompter"), [("Compiling", "bootstrap"), ("Compiling", "gepa"), ("Trial 2", None)]
)
def test_an_outage_in_a_tuning_stops_it_and_records_no_result(stage, teleprompter, workdir, tmp_path):
    failing_from = []

    def progress(status):
        if status.stage.startswith(stage):
            failing_from.append(len(server.requests))

    def before(body, headers):
        if failing_from:
            raise FATAL["quota"]

    options = {"storage": f"sqlite:///{tmp_path}/s.db", "study": "s", "baselines": False, "candidates": 1}
    tuner = ThoughtTuner(teleprompter=teleprompter, progress=progress, trials=3, **options)
    with Server(writes_prompts(adds_up(0.4, 0.05)), before=before) as server, pytest.raises(LMError, match="quota"):
        tuner.compile(on(server, branching=2), trainset=sums(24))
    store = Store(options["storage"], "s")
    assert len(server.requests) - failing_from[0] <= 40 and not store.count("report/")
    assert store.count("trial/") == (stage == "Trial 2") == bool(store.count("role/"))


def test_a_request_that_hangs_leaves_the_best_so_far():
    released = threading.Event()
    with Server(adds_up(0), before=lambda body, _: "n" in body and released.wait(60)) as server:
        pred = on(server, SelfConsistency, budget=Budget(seconds=1))(question="1 + 2")
        assert (pred.answer, pred.search.stop_reason, released.is_set()) == (3, "max_seconds", False)
        released.set()


def refuse(body, reply):
    reply["choices"][0]["message"] = {"role": "assistant", "content": None, "refusal": "I cannot help with that."}


def filtered(body, headers):
    raise Fault(400, "The prompt was blocked", "content_filter")


@pytest.mark.parametrize(
    ("kind", "text", "options"),
    [
        ("empty", " ", {}),
        ("cut_off", CutOff("<answer>1"), {}),
        ("unparseable", "Who knows?", {}),
        ("unparseable", "<answer>nan</answer>", {}),
        ("unparseable", "<answer>9**9**9</answer>", {}),
        ("unparseable", "<answer>\ud83d</answer>", {}),
        ("refused", "-", {"after": refuse}),
        ("refused", "-", {"before": filtered}),
    ],
    ids=["empty", "cut off", "no tag", "nan", "a power", "half a surrogate pair", "refused", "filtered"],
)
def test_a_bad_reply_is_counted_by_kind_and_told_of_once(kind, text, options, caplog):
    with Server(lambda call: text, **options) as server:
        program = Direct("question -> answer: float", lm=server.lm())
        preds = [program(question="1 + 2") for _ in range(2)]
    assert [(pred.answer, pred.search.bad_replies) for pred in preds] == [(None, {kind: 1})] * 2
    assert caplog.text.count(f"gave 1 bad replies in 1. One was {kind}: ") == 1


def test_a_vote_out_of_range_is_counted():
    with Server(lambda call: "7" if call.role == "voter" else f"Answer: {call.config.seed}") as server:
        pred = on(server, evaluation="vote", beam_width=1)(question="1 + 2")
    assert pred.search.bad_replies["out_of_range"] and pred.answer is not None


def context_of(characters, message):
    def before(body, headers):
        if sum(len(turn["content"]) for turn in body["messages"]) > characters:
            raise Fault(400, message)

    return before


@pytest.mark.parametrize("message", ["request exceeds the available context size", "maximum context length is 512"])
def test_a_branch_that_outgrows_the_context_ends_with_the_reason(message):
    def script(call):
        if call.role == "generator":
            return "Answer: 3" if call.config.temperature else "Well. " * 200
        return 0.9 if call.role == "evaluator" else "3"

    with Server(script, before=context_of(800, message)) as server:
        pred = on(server, branching=2, beam_width=1)(question="1 + 2")
    assert pred.answer == 3 and (pred.search.graph[1].status, pred.search.graph[1].reason) == ("pruned", "too_long")


def test_demos_are_chosen_so_that_they_fit(workdir):
    with Server(sorts(0.6, 0), before=context_of(260, "maximum context length")) as server:
        tuner = ThoughtTuner(trials=2, candidates=1, demos=8, baselines=False, space={"rounds": [0], "samples": [1]})
        rows = [
            {"numbers": (numbers := Random(n).choices(range(10), k=8)), "sorted_numbers": sorted(numbers)}
            for n in range(30)
        ]
        tuned = tuner.compile(on(server, GraphOfThoughts, Sorting()), trainset=rows)
    assert 0 < len(tuned.generator.demos) < 8 and tuned.report.test["tuned"].score.mean == 1


def refusing(option):
    def before(body, headers):
        if option in body:
            raise Fault(400, f"Unsupported parameter: '{option}' is not supported with this model.")

    return {"before": before}


def reason_first(body, reply):
    if body.get("max_tokens", body.get("max_completion_tokens")) < 5000:
        reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": 1}
        for choice in reply["choices"]:
            choice |= {"finish_reason": "length", "message": {"role": "assistant", "content": ""}, "logprobs": None}


@pytest.mark.parametrize(
    ("options", "notice"),
    [
        (refusing("logprobs"), "gives no log-probabilities"),
        ({"logprobs": False}, "gives no log-probabilities"),
        (refusing("temperature"), "takes no temperature"),
        (refusing("n"), "gives one sample a request"),
        ({"most_choices": 1}, "gives one sample a request"),
        ({"after": reason_first}, "reasons before it replies"),
    ],
)
def test_a_search_works_without_a_feature_and_says_so_once(options, notice, caplog):
    with Server(adds_up(0.1), **options) as server:
        tree = on(server, beam_width=1, branching=4)
        preds = [tree(question=f"{n} + 2 + 3") for n in range(4)]
    assert [pred.answer for pred in preds[:3]] == [5, 6, 7] and not preds[-1].search.bad_replies
    assert caplog.text.count(notice) == 1


@pytest.mark.parametrize("cap", [{"calls": 50}, {"tokens": 6000}, {"dollars": 0.006}])
def test_caps_hold_at_concurrency_32_with_nested_searches_and_retries(cap):
    with Server(adds_up(), before=flaky(refused=(refused := [])), delay=0.005, most_choices=1) as server:
        outer = on(server, SelfConsistency, samples=16, max_tokens=32, concurrency=32, budget=Budget(**cap))
        outer.generator = TreeOfThoughts(SUM, strategy="beam", adapter="compact", max_tokens=32)
        set_price(outer.lm.model, prompt=1, reply=1)
        search = outer(question="1 + 2 + 3").search
    tokens = server.prompt_tokens + server.reply_tokens
    [(name, most)] = cap.items()
    assert 0 < {"calls": len(server.requests) - len(refused), "tokens": tokens, "dollars": tokens / 1e6}[name] <= most
    assert search.stop_reason == f"max_{name}" and search.retries


def test_openais_least_reply_limit_is_met():
    limits = []

    def before(body, headers):
        limits.append(body["max_output_tokens"])
        raise FATAL["bad key"]

    with Server(reasons, before=before) as server, pytest.raises(LMError):
        Direct(SUM, lm=dspy.LM("openai/x", api_base=server.url, api_key="none"), max_tokens=4)(question="1 + 2")
    assert limits == [16]
