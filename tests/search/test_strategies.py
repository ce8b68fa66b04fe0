"""What sets each strategy apart, on mazes in which a state is the name of a room."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspy_thoughts import Budget, Strategy, ThoughtTuner, TreeOfThoughts, TreeTask, load, register_strategy
from dspy_thoughts.search.settings import TreeSettings
from dspy_thoughts.search.strategies.monte_carlo import Visits
from fakes.players import adds_up, sums
from fakes.scripted import build


class Walk(TreeTask[str]):
    """Walk through the rooms."""

    signature = "room -> end"
    self_contained = True

    def start(self, room):
        return room

    def step(self, state, thought):
        return thought.split()[0]

    def done(self, state):
        return state.isupper()

    def answer(self, state):
        return state


class Maze(Walk):
    def solved(self, state):
        return state == "EXIT"


def walker(doors, values, task=None, **settings):
    def script(call):
        if call.role == "evaluator":
            return values.get(call.text, 0.1)
        return doors.get(call.field("State"), "WALL").replace(", ", "\n")

    defaults = {"generation": "propose", "max_asks": 1, "concurrency": 1, "max_depth": 6, "budget": Budget()}
    return build(TreeOfThoughts, task or Maze(), script, **defaults | settings)


def asked(tot, role):
    return [call.field("State") for call in tot.lm.engine.calls if call.role == role]


TRAP = {"in": "lure, plain", "lure": "deeper", "deeper": "PIT", "plain": "EXIT"}
TRAP_VALUES = {"lure": 0.9, "deeper": 0.9, "plain": 0.4}


def test_depth_first_backtracks_out_of_a_trap_that_holds_a_greedy_beam():
    assert walker(TRAP, TRAP_VALUES, beam_width=1)(room="in").end != "EXIT"
    tot = walker(TRAP, TRAP_VALUES, strategy="dfs")
    assert tot(room="in").reasoning == "plain\nEXIT"
    assert asked(tot, "generator") == ["in", "lure", "deeper", "plain"]


def test_depth_first_prunes_below_the_threshold():
    tot = walker(TRAP, TRAP_VALUES | {"deeper": 0.2}, strategy="dfs", threshold=0.3)
    assert tot(room="in").end == "EXIT"
    assert "deeper" not in asked(tot, "generator")


def test_depth_first_can_follow_the_generators_confidence_and_value_nothing():
    class Confident(Maze):
        def confidence(self, thought):
            return float(thought.endswith("!"))

    doors = {"in": "lure, plain !", "plain": "EXIT"}
    tot = walker(doors, TRAP_VALUES, Confident(), strategy="dfs", order="proposal")
    assert tot(room="in").search.calls_by_role == {"generator": 2}


def test_depth_first_descends_at_once_on_a_sure_child_and_comes_back_for_the_rest():
    doors, values = {"in": "a, b, c"}, {"a": 0.3, "b": 0.9, "c": 0.6}
    lucky = walker(doors | {"b": "EXIT"}, values, strategy="dfs", sure=0.8)
    assert (lucky(room="in").end, asked(lucky, "evaluator")) == ("EXIT", ["a", "b"])
    unlucky = walker(doors | {"a": "EXIT"}, values, strategy="dfs", sure=0.8)
    assert (unlucky(room="in").end, asked(unlucky, "generator")) == ("EXIT", ["in", "b", "c", "a"])


@pytest.mark.parametrize("limit", [{"calls": 6}, {"max_expansions": 2}])
def test_depth_first_gives_the_best_partial_answer_at_a_limit(limit):
    tot = walker({"in": "a, b", "b": "c, d"}, {"b": 0.9, "d": 0.7}, Walk(), strategy="dfs")
    assert tot.replace(**limit)(room="in").end == "d"


def test_best_first_leaves_a_fading_branch_and_returns_to_it():
    doors = {"in": "a, b", "a": "a2", "b": "b2", "a2": "EXIT", "b2": "b3", "b3": "b4"}
    values = {"a": 0.9, "b": 0.6, "a2": 0.4, "b2": 0.5, "b3": 0.2}
    tot = walker(doors, values, strategy="best_first")
    assert tot(room="in").end == "EXIT"
    assert asked(tot, "generator") == ["in", "a", "b", "b2", "a2"]


def test_best_first_with_no_proof_ends_once_a_leaf_tops_the_frontier():
    values = {"FAIR": 0.5, "a": 0.7, "b": 0.2, "GOOD": 0.6}
    tot = walker({"in": "FAIR, a, b", "a": "GOOD"}, values, Walk(), strategy="best_first")
    assert (tot(room="in").end, asked(tot, "generator")) == ("GOOD", ["in", "a"])


def test_mcts_explores_past_a_flattering_branch_that_uses_up_the_others():
    class Endless(dict):
        def get(self, room, default):
            return {"in": "x, y", "y": "EXIT"}.get(room, f"{room}0, {room}1")

    class Flattering(dict):
        def get(self, room, default):
            return 0.6 if room.startswith("x") else 0.4

    def end(**settings):
        return walker(Endless(), Flattering(), max_expansions=12, max_depth=20, **settings)(room="in").end

    assert end(strategy="mcts") == "EXIT"
    assert "EXIT" not in (end(strategy="mcts", exploration=0), end(strategy="best_first"), end(strategy="dfs"))


def test_mcts_rollouts_need_no_evaluator_where_leaves_are_checked():
    pred = walker(TRAP, {}, strategy="mcts", simulation="rollout")(room="in")
    assert (pred.end, pred.search.calls_by_role) == ("EXIT", {"generator": 4})


def test_mcts_backs_a_merged_state_up_through_the_parent_that_it_came_by(monkeypatch):
    paths, back_up = [], Visits.back_up

    def spy(visits, path, reward):
        paths.append(([thought.state for thought in path], round(reward, 3)))
        back_up(visits, path, reward)

    monkeypatch.setattr(Visits, "back_up", spy)
    doors = {"in": "a, b", "a": "hall, x", "b": "hall, in", "hall": "p, q", "p": "r"}
    values = {"a": 0.6, "b": 0.5, "hall": 0.4, "p": 0.9, "r": 0.9}
    tot = walker(doors, values, strategy="mcts", iterations=6, exploration=2)
    tot(room="in")
    assert (["in", "b"], 0.4) in paths  # Its only way on is the hall, which `a` reached first.
    assert {path[1] for path, _ in paths if "hall" in path} == {"a", "b"}
    assert set(Counter(asked(tot, "generator")).values()) == set(Counter(asked(tot, "evaluator")).values()) == {1}


@pytest.mark.parametrize("reflect", [True, False])
def test_with_reflection_a_critique_of_a_failed_path_reaches_later_proposals(reflect):
    def script(call):
        if call.role == "reflector":
            return "Try the exit." if call.field("Attempt").startswith("a\nPIT") else "No idea."
        if call.role == "evaluator":
            return 0.5
        return "a\nb" if call.field("State") == "in" else "EXIT" if "Try the exit." in call.text else "PIT"

    tot = build(TreeOfThoughts, Maze(), script, strategy="mcts", generation="propose", reflect=reflect)
    assert (tot(room="in").end == "EXIT") == reflect


rooms = st.sampled_from(["in", *"abcdef", "PIT", "EXIT"])


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "beam", "beam_width": None},
        {"strategy": "dfs"},
        {"strategy": "dfs", "sure": 0.5},
        {"strategy": "best_first"},
        {"strategy": "mcts", "iterations": 200},
        {"strategy": "mcts", "iterations": 200, "simulation": "rollout"},
    ],
    ids=str,
)
@given(
    st.lists(st.lists(rooms, min_size=1, max_size=3), min_size=7, max_size=7), st.dictionaries(rooms, st.floats(0, 1))
)
def test_with_no_pruning_an_exit_within_reach_is_found_whatever_the_values(settings, exits, values):
    doors = dict(zip(["in", *"abcdef"], exits, strict=True))
    reached = {"in"}
    for _ in range(3):
        reached |= {room for last in reached for room in doors.get(last, [])}
    tot = walker({room: ", ".join(found) for room, found in doors.items()}, values, max_depth=3, **settings)
    assert (tot(room="in").end == "EXIT") == ("EXIT" in reached)


def test_a_strategy_of_your_own_is_saved_by_name_and_asked_for_again(tmp_path):
    @register_strategy
    def stand_still(tree):
        pass

    walker({}, {}, strategy="stand_still").save(saved := tmp_path / "maze.json")
    assert load(saved, task=Maze, lm=walker({}, {}).lm)(room="in").end == "in"
    del TreeSettings.registry["stand_still"]
    with pytest.raises(ValueError, match=r"strategy='stand_still'.*register your own"):
        load(saved, task=Maze)


def test_settings_that_contradict_each_other_are_refused():
    with pytest.raises(ValueError, match="a vote cannot do"):
        walker({}, {}, strategy="dfs", sure=0.9, evaluation="vote")


def test_a_registered_class_has_settings_that_are_tuned_saved_and_loaded(workdir, tmp_path, monkeypatch):
    monkeypatch.setattr(TreeSettings, "registry", dict(TreeSettings.registry))

    @register_strategy
    class Greedy(Strategy):
        name = "greedy"
        width: int = 1

        def search(self, tree):
            best = [tree.root]
            while best:
                best = tree.keep_best(tree.expand(best), self.width)

        def tuning_space(self):
            return {"width": [2, 3]}

    student = build(TreeOfThoughts, "question -> answer: int", adds_up(0.3), strategy=Greedy(branching=2))
    tuner = ThoughtTuner(trials=3, candidates=0, baselines=False, ablations=False, space={"width": [2, 3]})
    tuned = tuner.compile(student, trainset=sums(24))
    tuned.save(tmp_path / "greedy.json")
    assert tuned.settings.width > 1 and "width" in student.tuning_space()
    assert load(tmp_path / "greedy.json").settings == tuned.settings
    with pytest.raises(ValueError, match="'beam_width' does not apply to the strategy greedy"):
        student.replace(beam_width=2)
