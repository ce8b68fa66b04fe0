"""The most calls that a search can make, from its settings alone."""

from dspy_thoughts.search.branching import max_asks
from dspy_thoughts.search.settings import PATHS, AdaptiveSettings, Settings, TreeSettings
from dspy_thoughts.search.tasks import TreeTask

# Trees are counted up to this size. No budget comes near it.
VAST = 10**12
# An answer that much depends on is asked for again, once, after a bad reply.
ANSWERING = 2
# Of a chain that may be forked, the evaluator values at most this many steps.
VALUED_STEPS = 4


def valuing_calls(settings: Settings, candidates: int) -> int:
    """One call more where the run may have to find out that its model gives no log-probabilities."""
    samples = {"logprob": 1, "random": 0}.get(settings.scoring, settings.value_samples)
    return candidates * samples + bool(candidates and settings.scoring == "auto")


def chain_calls(settings: TreeSettings) -> int:
    """Any answer may be valued, since long texts go to the evaluator whatever the settings."""
    valued = 1 + VALUED_STEPS * (settings.forks and settings.use_evaluator)
    return settings.samples + valuing_calls(settings, settings.samples * valued if settings.samples > 1 else 0)


def tree_calls(settings: TreeSettings, task: TreeTask) -> int:
    """It holds for any strategy, since a `Tree` expands and values each thought once. The answering call is extra."""
    expansions = _expansions(settings)
    generating = expansions * (1 if settings.strategy == PATHS else max_asks(settings, task))
    reflecting = expansions - 1 if settings.reflect else 0
    if settings.evaluation == "value":
        return generating + reflecting + valuing_calls(settings, expansions * settings.branching)
    # Each ballot knocks out at least one rival, and the finalists may be voted on a second time.
    return generating + reflecting + 2 * expansions * settings.branching * settings.value_samples


def _expansions(settings: TreeSettings) -> int:
    if settings.strategy == PATHS:
        return settings.iterations * settings.max_depth
    widest = (settings.beam_width if settings.strategy == "beam" else None) or VAST
    most = settings.max_expansions or VAST
    if settings.strategy == "mcts":
        most = min(most, settings.iterations * (settings.max_depth if settings.simulation == "rollout" else 1))
    total, level = 0, 1
    for depth in range(settings.max_depth):
        if (wider := min(level * settings.branching, widest)) == level:
            return min(most, total + level * (settings.max_depth - depth))
        total, level = total + level, wider
    return min(most, total)


def adaptive_calls(settings: AdaptiveSettings) -> int:
    nodes = settings.max_width * settings.max_layers
    judging = valuing_calls(settings, 1) + (settings.difficulty == "entropy")
    graph = settings.max_layers + nodes * ANSWERING
    for _ in range(settings.max_nesting):
        graph = min(VAST, settings.max_layers + nodes * (ANSWERING + judging + graph))
    return judging + graph + ANSWERING
