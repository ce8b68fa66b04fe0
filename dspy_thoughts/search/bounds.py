"""What the bounds on a search's calls are made of."""

from dspy_thoughts.search.settings import AdaptiveSettings

# Searches are counted up to this size. No budget comes near it.
VAST = 10**12
# An answer that much depends on is asked for again, once, after a bad reply.
ANSWERING = 2


def adaptive_calls(settings: AdaptiveSettings, one_score: int) -> int:
    """Return the most calls of an adaptive graph whose evaluator takes `one_score` calls for a goal."""
    nodes = settings.max_width * settings.max_layers
    judging = one_score + (settings.difficulty == "entropy")
    graph = settings.max_layers + nodes * ANSWERING
    for _ in range(settings.max_nesting):
        graph = min(VAST, settings.max_layers + nodes * (ANSWERING + judging + graph))
    return judging + graph + ANSWERING
