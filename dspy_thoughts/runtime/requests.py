"""Choose the adapter and the sampling options for a role's call."""

import zlib
from copy import copy
from functools import partial
from typing import Any, get_origin

import dspy

from dspy_thoughts.lm.catalog import listed_facts, reasons_natively
from dspy_thoughts.lm.compact import CompactAdapter
from dspy_thoughts.lm.dspy_internals import has_thinking_budget
from dspy_thoughts.lm.features import REASONING_MAX_TOKENS
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.providers import provider_of
from dspy_thoughts.lm.templated import is_templated
from dspy_thoughts.lm.thinking import DEFAULT_THINKING_TOKENS, OPTION
from dspy_thoughts.parsing.context import Context
from dspy_thoughts.parsing.fields import parse_reply
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.search.tasks import Values

DEFAULT_MAX_TOKENS = 1024
# The outputs of a judgement that is one word or number, and the room that it gets with its markup.
VERDICT_FIELDS, VERDICT_MAX_TOKENS = {"promising", "verdict", "rating", "best"}, 64

# No fallback to JSON: it would hide a second call behind every unparseable reply.
ADAPTERS = {
    "compact": CompactAdapter(),
    "xml": dspy.XMLAdapter(use_json_adapter_fallback=False),
    "chat": dspy.ChatAdapter(use_json_adapter_fallback=False),
    "json": dspy.JSONAdapter(),
}


def choose_adapter(settings: Settings, configured: Any, lm: dspy.BaseLM | None, signature: Any = None) -> Any:
    if getattr(configured, "use_json_adapter_fallback", False):
        configured = copy(configured)
        configured.use_json_adapter_fallback = False
    chosen = ADAPTERS.get(settings.adapter) or configured or ADAPTERS["compact" if lm and is_local(lm) else "xml"]
    # The compact adapter has no form for the turns of DSPy's agents.
    if type(chosen) is CompactAdapter and signature:
        calls_tools = any(field.annotation is dspy.ToolCalls for field in signature.output_fields.values())
        return ADAPTERS["xml"] if calls_tools else chosen
    return chosen


def with_strict_parsing(adapter: Any, context: Context) -> Any:
    """Return a copy of a built-in adapter that reads numbers and choices in the light of the problem."""
    if not is_built_in(adapter):
        return adapter
    strict = copy(adapter)
    is_compact = type(adapter) is CompactAdapter
    strict.parse = partial(adapter.parse, context=context) if is_compact else partial(parse_reply, adapter, context)
    return strict


def is_built_in(adapter: Any) -> bool:
    return adapter is None or type(adapter) in map(type, ADAPTERS.values())


def request_options(
    lm: dspy.BaseLM,
    settings: Settings,
    rollout: tuple[int, ...],
    judging: bool,
    signature: Any = None,
    config: Values | None = None,
) -> Values:
    """Return the options for one sample. The first has the model's defaults, or is greedy for an evaluator.

    Later samples get the search's temperature and their own `rollout_id`. `config` overrides all but that id.
    """
    options = _thinking_options(lm, settings, judging)
    is_hosted_judge = judging and isinstance(lm.engine, str) and not options.get(OPTION)
    default = VERDICT_MAX_TOKENS if is_hosted_judge and _is_one_verdict(signature) else DEFAULT_MAX_TOKENS
    if "max_completion_tokens" not in (config or {}):  # DSPy takes either name, but not both.
        options["max_tokens"] = reply_limit(lm, settings, default)
    if rollout:
        options["temperature"] = settings.temperature
    elif is_hosted_judge and lm.kwargs.get("temperature") is None:
        options["temperature"] = 0.0
    options |= config or {}
    if rollout:
        given = lm.kwargs | options
        options["rollout_id"] = zlib.crc32(repr((given.get("rollout_id"), given.get("seed"), rollout)).encode()) >> 1
        if is_local(lm) or "seed" in given:
            options["seed"] = options["rollout_id"]
    return options


def reply_limit(lm: dspy.BaseLM | None, settings: Settings, default: int = DEFAULT_MAX_TOKENS) -> int:
    """Return the longest reply in tokens: the setting, the model's own limit, or a default with room to reason."""
    if lm is None:
        return settings.max_tokens or default
    if reasons_natively(lm) and not has_thinking_budget(lm.model):
        default = min(REASONING_MAX_TOKENS, listed_facts(lm.model).get("max_output_tokens") or REASONING_MAX_TOKENS)
    return settings.max_tokens or lm.kwargs.get("max_tokens") or lm.kwargs.get("max_completion_tokens") or default


def _is_one_verdict(signature: Any) -> bool:
    fields = signature.output_fields.items() if signature else ()
    return bool(fields) and all(
        name in VERDICT_FIELDS and get_origin(field.annotation) is not list for name, field in fields
    )


def _thinking_options(lm: dspy.BaseLM, settings: Settings, judging: bool) -> Values:
    """Return the option that turns thinking on or off, if the settings choose. For an evaluator they always do."""
    thinks = settings.judge_thinking if judging else settings.thinking
    if not (is_local(lm) or is_templated(lm)):
        if settings.judge_thinking if judging else thinks is not None:
            provider_of(lm).say_once("thinking", "has no chat template to take `thinking`. Set its reasoning_effort.")
        return {}
    if thinks is None and not lm.kwargs.get(OPTION):
        return {}
    if thinks is False:
        return {OPTION: None if is_local(lm) else 0}  # The embedded engine thinks only when it is told to.
    return {OPTION: settings.thinking_tokens or lm.kwargs.get(OPTION) or DEFAULT_THINKING_TOKENS}
