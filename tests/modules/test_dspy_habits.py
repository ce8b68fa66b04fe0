"""The same checks on `dspy.ChainOfThought` and on each search. `docs/reference.md` lists where they differ."""

import asyncio
import base64
import contextlib
import copy
import enum
import json
import re
import threading
from functools import partial

import dspy
import numpy as np
import pydantic
import pytest
from dspy.streaming import StatusMessage, StatusMessageProvider, StreamListener
from dspy.utils.callback import BaseCallback

import dspy_thoughts as dt
from dspy_thoughts.data.splits import split
from fakes.server import Server

SUM = "question -> answer: int"
SEARCHES = {
    "chains": dt.TreeOfThoughts,
    "beam": partial(dt.TreeOfThoughts, branching=2, beam_width=1, max_depth=2),
    "graph": partial(dt.GraphOfThoughts, samples=2),
    "adaptive": partial(dt.AdaptiveGraphOfThoughts, max_layers=1, max_nesting=0),
    "vote": partial(dt.SelfConsistency, samples=4),
}
MODULES = {"dspy": dspy.ChainOfThought, **SEARCHES}
EXAMPLES = [dspy.Example(question=f"{n} + {7 - n}", answer=7).with_inputs("question") for n in range(6)]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Point(pydantic.BaseModel):
    x: int
    y: int


def fills_fields(values):
    """A model behind the chat adapter, which writes each output that it is asked for."""

    def script(call):
        names = re.findall(r"^\d+\. `(\w+)`", call.system.partition("Your output")[2].partition("All inter")[0], re.M)
        usual = {"promising": "No", "verdict": "likely", "subquestions": '["What first?"]', "module_advice": "{}"}
        texts = {name: (usual | values).get(name, f"Case {call.rng.randrange(99)}.") for name in names}
        return "".join(f"[[ ## {name} ## ]]\n{text}\n\n" for name, text in texts.items()) or "```\nAdd them.\n```"

    return script


@pytest.fixture
def server():
    with Server(fills_fields(values := {"answer": "7"}), logprobs=False) as server:
        server.values = values
        with dspy.context(lm=server.lm(), adapter=dspy.ChatAdapter()):
            yield server


@pytest.fixture(params=MODULES)
def module(request, server):
    return MODULES[request.param]


def typed(**types):
    fields = {"question": (str, dspy.InputField())}
    fields |= {
        name: (kind, dspy.OutputField() if name == "answer" else dspy.InputField()) for name, kind in types.items()
    }
    return dspy.Signature(fields)


def image(shade):
    return dspy.Image("data:image/png;base64," + base64.b64encode(bytes([shade] * 90)).decode())


@pytest.mark.parametrize("adapter", [dspy.ChatAdapter(), dspy.XMLAdapter(), dt.CompactAdapter()], ids=type)
def test_every_request_has_the_past_turns_and_the_image(module, server, adapter):
    history = dspy.History(messages=[{"question": "Who am I?", "answer": "Ada Marchetti"}])
    program = module(typed(history=dspy.History, photo=dspy.Image, answer=str))
    with dspy.context(adapter=adapter), contextlib.suppress(dspy.AdapterParseError):
        program(question="And now?", history=history, photo=image(1))
    for body in server.requests:
        parts = [part for turn in body["messages"] if isinstance(turn["content"], list) for part in turn["content"]]
        assert [part["image_url"]["url"] for part in parts if part["type"] == "image_url"] == [image(1).url]
        assert "Who am I?" in json.dumps(body) and "Ada Marchetti" in json.dumps(body)
    assert server.requests


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (int | None, "null", None),
        (int | None, "7", 7),
        (Colour, "red", Colour.RED),
        (Point, '{"x": 1, "y": 2}', Point(x=1, y=2)),
    ],
)
def test_fields_keep_their_types(module, server, kind, text, value):
    server.values["answer"] = text
    pred = module(typed(given=kind, answer=kind))(question="Which?", given=value)
    assert pred.answer == value
    if "search" in pred:
        assert pred.search.answered and json.loads(pred.search.to_json())["outputs"] == {
            "answer": json.loads(text.replace("red", '"red"'))
        }
        assert "Which?" in pred.search.to_html() and "Which?" in str(pred.search)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", MODULES)
def test_a_stream_has_status_messages_and_then_the_prediction(name, is_async, server):
    class Provider(StatusMessageProvider):
        def lm_start_status_message(self, instance, inputs):
            return "calling"

    program = MODULES[name](SUM)
    # DSPy itself would ask this server for tokens as they come, which it cannot give.
    listeners = [StreamListener("other", dspy.Predict("a -> other"), "other")]
    stream = dspy.streamify(program, Provider(), listeners * (name == "dspy"), is_async_program=is_async)

    async def events():
        return [event async for event in stream(question="3 + 4")]

    *statuses, pred = asyncio.run(events())
    assert pred.answer == 7 and all(isinstance(event, StatusMessage) for event in statuses)
    if name != "dspy":
        texts = [event.message for event in statuses]
        assert texts[0].startswith("Asking the ") and texts.count("calling") == len(server.requests)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_status_arrives_while_the_search_still_waits(name, server):
    heard = threading.Event()
    server.before = lambda *_: heard.wait(20) or server.values.update(answer="0")
    events = dspy.streamify(SEARCHES[name](SUM), async_streaming=False)(question="3 + 4")
    next(events)
    heard.set()
    assert list(events)[-1].answer == 7


def test_callbacks_history_and_usage_have_every_request(module, server, capsys):
    class Counter(BaseCallback):
        modules, calls = [], []

        def on_module_start(self, call_id, instance, inputs):
            self.modules.append(instance)

        def on_lm_end(self, call_id, outputs, exception):
            self.calls.append(outputs)

    program, lm = module(SUM), dspy.settings.lm
    with dspy.context(callbacks=[Counter()], track_usage=True):
        usage = program(question="3 + 4").get_lm_usage()[lm.model]
    assert Counter.modules[0] is program and len(Counter.modules) > 1
    assert len(Counter.calls) == len(lm.history) == len(program.history) == len(server.requests)
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (server.prompt_tokens, server.reply_tokens)
    program.inspect_history(n=99)
    assert capsys.readouterr().out.count("Response:") == len(server.requests)


def test_batch_evaluate_and_acall(module, tmp_path):
    program = module(SUM)
    assert [pred.answer for pred in program.batch(EXAMPLES, num_threads=3)] == [7] * 6
    assert (
        dspy.Evaluate(devset=EXAMPLES, metric=dt.exact_match, save_as_json=str(tmp_path / "a.json"))(program).score
        == 100
    )
    assert asyncio.run(program.acall(question="3 + 4")).answer == 7


def test_a_call_takes_a_model_and_a_config_for_itself_alone(module, server):
    program, other = module(SUM), server.lm()
    with dspy.context(trace=(trace := [])):
        program(question="3 + 4", lm=other, config={"top_p": 0.5, "seed": 5})
    assert trace and all(role in program.predictors() for role, *_ in trace)
    assert {(body["model"], body["top_p"]) for body in server.requests} == {(other.model.partition("/")[2], 0.5)}
    assert len(set(map(json.dumps, server.requests))) == len(server.requests)
    program(question="3 + 4")
    assert "top_p" not in server.requests[-1] and dspy.settings.lm.history


def test_it_serves_inside_dspys_own_best_of_n(module):
    assert dspy.BestOfN(module(SUM), 2, lambda inputs, pred: 0.0, 1.0)(question="3 + 4").answer == 7


def with_a_demo(program):
    program.predictors()[0].demos = [{"question": "1 + 1", "answer": 2}]
    return program


def test_a_copy_is_its_own(module):
    program = module(SUM)
    for other in (copy.deepcopy(program), program.deepcopy(), program.reset_copy()):
        assert with_a_demo(other)(question="3 + 4").answer == 7 and not program.predictors()[0].demos


@pytest.mark.parametrize("name", ["state.json", "state.pkl", "whole"])
def test_it_is_saved_and_loaded_in_each_of_dspys_ways(module, name, tmp_path):
    program, path = with_a_demo(module(SUM)), tmp_path / name
    program.save(path, save_program=name == "whole")
    if name == "whole":
        loaded = dspy.load(path, allow_pickle=True)
    else:
        (loaded := module(SUM)).load(path, allow_pickle=True)
    assert loaded.dump_state() == program.dump_state() | {
        key: loaded.dump_state()[key] for key in ["tuning"] if key in loaded.dump_state()
    }
    assert loaded(question="3 + 4").answer == 7


def test_a_roles_config_and_its_models_options_are_saved_and_no_more(tmp_path):
    tree = dt.TreeOfThoughts(SUM, lm=dspy.LM("openai/gpt-4o-mini", temperature=0.3, api_key="sk-secret"))
    tree.generator.update_config(top_p=0.9, extra_headers={"key": "sk-secret"})
    tree.evaluator.lm = dspy.LM("openai/gpt-5-mini", "responses", max_tokens=20_000, reasoning_effort="low")
    with pytest.warns(UserWarning, match="generator's extra_headers cannot be saved"):
        tree.save(path := tmp_path / "tree.json")
    loaded = dt.load(path)
    assert loaded.generator.config == {"top_p": 0.9} and "sk-secret" not in path.read_text()
    assert (loaded.evaluator.lm.model_type, loaded.evaluator.lm.kwargs) == ("responses", tree.evaluator.lm.kwargs)
    assert loaded.default_lm().kwargs["temperature"] == 0.3
    path.write_text(path.read_text().replace('"reasoning_effort"', '"api_base"'))
    with pytest.raises(ValueError, match="damaged"):
        dt.load(path)


def is_right(example, pred, *_, **__):
    return float(example.answer == pred.answer)


DEMOS = {"max_bootstrapped_demos": 2, "max_labeled_demos": 2}
TELEPROMPTERS = {
    "LabeledFewShot": lambda student: dspy.LabeledFewShot(2).compile(student, trainset=EXAMPLES),
    "BootstrapFewShot": lambda student: dspy.BootstrapFewShot(is_right, **DEMOS).compile(student, trainset=EXAMPLES),
    "RandomSearch": lambda student: dspy.BootstrapFewShotWithRandomSearch(
        is_right, num_candidate_programs=1, **DEMOS
    ).compile(student, trainset=EXAMPLES[:2]),
    "Optuna": lambda student: dspy.BootstrapFewShotWithOptuna(is_right, num_candidate_programs=2).compile(
        student, max_demos=2, trainset=EXAMPLES[:3]
    ),
    "KNNFewShot": lambda student: dspy.KNNFewShot(
        2, EXAMPLES, dspy.Embedder(lambda texts: np.ones((len(texts), 2)), caching=False)
    ).compile(student),
    "InferRules": lambda student: dspy.InferRules(1, 1, metric=is_right, **DEMOS).compile(
        student, trainset=EXAMPLES[:4]
    ),
    "Ensemble": lambda student: dspy.Ensemble(reduce_fn=lambda preds: preds[0]).compile([student, student]),
    "COPRO": lambda student: dspy.COPRO(metric=is_right, breadth=2, depth=1).compile(
        student, trainset=EXAMPLES[:1], eval_kwargs={}
    ),
    "MIPROv2": lambda student: dspy.MIPROv2(is_right, auto=None, num_candidates=2, **DEMOS).compile(
        student, trainset=EXAMPLES[:2], valset=EXAMPLES[2:3], num_trials=2, minibatch=False
    ),
    "SIMBA": lambda student: dspy.SIMBA(metric=is_right, bsize=2, num_candidates=2, max_steps=1).compile(
        student, trainset=EXAMPLES[:2]
    ),
    "GEPA": lambda student: dspy.GEPA(
        lambda *given: is_right(*given) / 2, max_metric_calls=8, reflection_lm=dspy.settings.lm
    ).compile(student, trainset=EXAMPLES[:2]),
}


@pytest.mark.parametrize("teleprompter", TELEPROMPTERS)
@pytest.mark.parametrize("name", ["dspy", "chains", "beam", "graph"])
def test_each_stock_teleprompter_compiles_the_whole(name, teleprompter, server):
    server.values["step"] = "Answer: 7"
    compiled = TELEPROMPTERS[teleprompter](MODULES[name](SUM))
    server.requests.clear()
    assert compiled(question="5 + 2").answer == 7
    if "FewShot" in teleprompter:
        assert any(turn["role"] == "assistant" for body in server.requests for turn in body["messages"])


def test_images_of_one_size_share_neither_replies_nor_a_split(server, workdir):
    examples = [
        dspy.Example(question="?", photo=image(n), answer=7).with_inputs("question", "photo") for n in range(30)
    ]
    assert all(parts := split(examples)) and sum(map(len, parts)) == 30
    tuner = dt.ThoughtTuner(trials=2, candidates=0, baselines=False, ablations=False)
    tuner.compile(dt.TreeOfThoughts(typed(photo=dspy.Image, answer=int)), trainset=examples)
    assert all(example.photo.url in json.dumps(server.requests) for example in [*parts.val, *parts.test])
