"""MLflow's prompt registry.

MLflow's `register_prompt` and `link_prompt_version_to_run` use its global store whichever client calls them, and create
`mlflow.db` in the working folder if none is set. These use only the client.
"""

from collections.abc import Sequence
from typing import Any

from mlflow.entities.model_registry import PromptVersion
from mlflow.prompt.constants import PROMPT_EXPERIMENT_IDS_TAG_KEY
from mlflow.tracing.constant import TraceTagKey
from mlflow.tracing.utils.prompt import update_linked_prompts_tag

from dspy_thoughts.tracking.store import exist_ok


def add_prompt(client: Any, name: str, text: str, description: str, experiment_id: str) -> PromptVersion:
    """Add a version of the prompt, and list the prompt in the experiment's tab."""
    with exist_ok():
        client.create_prompt(name)
    listed = client.get_prompt(name).tags.get(PROMPT_EXPERIMENT_IDS_TAG_KEY, ",")
    if f",{experiment_id}," not in listed:
        client.set_prompt_tag(name, PROMPT_EXPERIMENT_IDS_TAG_KEY, f"{listed}{experiment_id},")
    return client.create_prompt_version(name, text, description)


def link_prompts(client: Any, run_id: str | None, versions: Sequence[PromptVersion]) -> None:
    linked = client.get_run(run_id).data.tags.get(TraceTagKey.LINKED_PROMPTS)
    if tag := update_linked_prompts_tag(linked, list(versions)):
        client.set_tag(run_id, TraceTagKey.LINKED_PROMPTS, tag)
