"""A search is saved and loaded by the same rules, alone, frozen, within a pipeline or pickled."""

import json

import cloudpickle
import dspy
import pytest

import dspy_thoughts as dt

SUM = "question -> answer: int"
SECRETS = {"api_key": "CANARY", "extra_headers": {"x-key": "CANARY"}}


class Own(dspy.Module):
    def __init__(self):
        self.respond = dspy.Predict(SUM)

    def forward(self, question):
        return self.respond(question=question)


def pipeline(search):
    whole = dspy.Module()
    whole.solver = search
    return whole


PLACES = {
    "alone": lambda search: search,
    "in a pipeline": pipeline,
    "frozen": lambda search: pipeline(search.frozen()),
    "within a search": lambda search: pipeline(dt.SelfConsistency(search)),
}
each_place = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
each_file = pytest.mark.parametrize("name", ["state.json", "state.pkl", "whole"])


def round_trip(search, place, path):
    """The search as it comes back, and all that was written."""
    place(search).save(path, save_program=not path.suffix)
    if path.suffix:
        loaded = place(dt.TreeOfThoughts(SUM))
        loaded.load(path, allow_pickle=True)
    else:
        loaded = dspy.load(path, allow_pickle=True)
    *_, (_, found) = loaded.named_sub_modules(dt.TreeOfThoughts)
    return found, b"".join(file.read_bytes() for file in path.parent.rglob("*") if file.is_file())


@each_place
@each_file
def test_settings_and_models_are_kept_and_no_secret_or_address(place, name, tmp_path):
    search = dt.TreeOfThoughts(SUM, lead=3, lm=dspy.LM("openai/gpt-4o", **SECRETS))
    search.generator.update_config(max_tokens=50)
    search.generator.set_lm(dspy.LM("openai/gpt-4o-mini", api_base="http://127.0.0.1:9/CANARY", **SECRETS))
    search.evaluator.set_lm(dspy.LM("openai/gpt-4o-mini", temperature=0.3, **SECRETS))
    loaded, written = round_trip(search, place, tmp_path / name)
    assert b"CANARY" not in written
    assert (loaded.settings.lead, loaded.generator.config) == (3, {"max_tokens": 50})
    assert (loaded.evaluator.lm.kwargs["temperature"], loaded.default_lm().model) == (0.3, "openai/gpt-4o")
    with pytest.raises(dspy.LMError, match="address is not saved"):
        loaded(question="1 + 2")


def test_a_pipeline_that_is_built_with_its_private_server_keeps_it(tmp_path):
    def make():
        search = dt.TreeOfThoughts(SUM)
        search.generator.set_lm(dspy.LM("openai/mine", api_base="http://127.0.0.1:9"))
        return pipeline(search)

    make().save(tmp_path / "pipeline.json")
    (loaded := make()).load(tmp_path / "pipeline.json")
    assert loaded.solver.generator.lm.kwargs["api_base"] == "http://127.0.0.1:9"


@each_place
def test_a_file_cannot_redirect_a_role(place, tmp_path):
    def redirected(part):
        if "demos" in part:
            return part | {"config": {"api_base": "http://127.0.0.1:9"}}
        return {name: redirected(item) if isinstance(item, dict) else item for name, item in part.items()}

    place(dt.TreeOfThoughts(SUM)).save(file := tmp_path / "state.json")
    file.write_text(json.dumps(redirected(json.loads(file.read_text()))))
    with pytest.raises(ValueError, match="has the option 'api_base'"):
        place(dt.TreeOfThoughts(SUM)).load(file)


@pytest.mark.filterwarnings("ignore:The generator")
def test_a_pickle_holds_no_key_of_a_searched_module_or_of_a_frozen_search():
    own, lm = Own(), dspy.LM("openai/gpt-4o-mini", **SECRETS)
    own.set_lm(lm)
    own.judges = [lm]
    own.respond.update_config(**SECRETS)
    frozen = dt.SelfConsistency(own, signature=SUM).frozen()
    frozen.lm = lm
    pickled = cloudpickle.dumps(frozen)
    assert b"CANARY" not in pickled and cloudpickle.loads(pickled).search.generator.judges[0].model == lm.model
    assert frozen.deepcopy().lm is lm and own.judges == [lm]
