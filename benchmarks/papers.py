"""Run the papers' own packages against a server, and print the median seconds.

`latency.py` calls it in their environment.

python papers.py tot URL PUZZLE
python papers.py got URL NUMBERS SAMPLES
"""

import contextlib
import json
import os
import sys
import tempfile
import time
import types
from statistics import median

LEVELS, RUNS = 2, 5


def tot(puzzle):
    from tot.methods.bfs import solve
    from tot.tasks.game24 import Game24Task

    task = Game24Task()
    task.data, task.steps = [puzzle], LEVELS
    methods = {"method_generate": "propose", "method_evaluate": "value", "method_select": "greedy"}
    sizes = {"n_generate_sample": 1, "n_evaluate_sample": 3, "n_select_sample": 5}
    options = types.SimpleNamespace(backend="gpt-4", temperature=0.7, **methods, **sizes)
    return lambda: solve(options, task, 0, to_print=False)


def got(numbers, samples):
    """The package has no tasks, so its prompts here are the shortest that the server can read."""
    # It imports torch for a model that is not used here.
    sys.modules["graph_of_thoughts.controller.llamachat_hf"] = types.SimpleNamespace(Llama2HF=None)
    from graph_of_thoughts import controller, operations

    def listed(text):
        return [int(word) for word in text.split(",")]

    class Sorting:
        def generate_prompt(self, _, part, **state):
            return f"Sort these.\nNumbers: {part}"

        def aggregation_prompt(self, states, **_):
            return f"Merge these.\nNumbers: {[state['current'] for state in states]}"

        def parse_generate_answer(self, state, texts):
            return [{"current": listed(text)} for text in texts]

        def parse_aggregation_answer(self, states, texts):
            return [{"current": listed(text)} for text in texts]

    graph, numbers, samples = operations.GraphOfOperations(), json.loads(numbers), int(samples)

    def best_of(operation, *before):
        score = operations.Score(scoring_function=lambda state: len(state["current"]))
        for new, earlier in ((operation, before), (score, [operation]), (keep := operations.KeepBestN(1), [score])):
            for predecessor in earlier:
                new.add_predecessor(predecessor)
            graph.add_operation(new)
        return keep

    level = []
    for start in range(0, len(numbers), 16):
        part = operations.Selector(lambda _, start=start: [operations.Thought({"part": numbers[start : start + 16]})])
        graph.add_operation(part)
        level.append(best_of(operations.Generate(1, samples), part))
    while level[1:]:
        level = [best_of(operations.Aggregate(samples), *level[n : n + 2]) for n in range(0, len(level), 2)]
    prices = {"prompt_token_cost": 0, "response_token_cost": 0, "organization": "", "api_key": "none"}
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"chatgpt": {"model_id": "x", "temperature": 1, "max_tokens": 512, "stop": None, **prices}}, file)
        file.flush()
        lm = controller.ChatGPT(file.name)
    return controller.Controller(lm, graph, Sorting(), Sorting(), {}).run


if __name__ == "__main__":
    name, url, *arguments = sys.argv[1:]
    os.environ |= {"OPENAI_API_BASE": url, "OPENAI_API_KEY": "none"}
    times = []
    with contextlib.redirect_stdout(sys.stderr):
        for _ in range(1 + RUNS):  # The first warms it up.
            run = {"tot": tot, "got": got}[name](*arguments)
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    print(median(times[1:]))
