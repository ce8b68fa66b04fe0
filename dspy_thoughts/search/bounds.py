"""What the bounds on a search's calls are made of."""

from dspy_thoughts.search.settings import AdaptiveSettings, Settings

# Searches are counted up to this size. No budget comes near it.
VAST = 10**12
# An answer that much depends on is asked for again, once, after a bad reply.
ANSWERING = 2


def valuing_calls(settings: Settings, candidates: int) -> int:
    """Return the calls that valuing takes, with one more to find out whether the model gives log-probabilities."""
    samples = {"logprob": 1, "random": 0}.get(settings.scoring, settings.value_samples)
    return candidates * samples + bool(candidates and settings.scoring == "auto")


def adaptive_calls(settings: AdaptiveSettings) -> int:
    nodes = settings.max_width * settings.max_layers
    judging = valuing_calls(settings, 1) + (settings.difficulty == "entropy")
    graph = settings.max_layers + nodes * ANSWERING
    for _ in range(settings.max_nesting):
        graph = min(VAST, settings.max_layers + nodes * (ANSWERING + judging + graph))
    return judging + graph + ANSWERING
