"""One MLflow trace for each search. MLflow's own autologging would record a model's headers and address too."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import dspy
import mlflow
from dspy.utils.callback import ACTIVE_CALL_ID, BaseCallback
from mlflow.tracing.constant import SpanAttributeKey, TraceMetadataKey
from mlflow.tracing.provider import is_tracing_enabled

from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.runtime.binding import CALL
from dspy_thoughts.scoring.values import value_in
from dspy_thoughts.search.result import Search
from dspy_thoughts.search.views.page import MAX_CHARACTERS
from dspy_thoughts.search.views.wording import value_text
from dspy_thoughts.tracking.store import DEFAULT_EXPERIMENT, Experiment, as_value_errors, is_default


@contextmanager
def trace_searches(experiment: str = DEFAULT_EXPERIMENT, *, run_id: str | None = None) -> Iterator[None]:
    """Log each search in the block as an MLflow trace, with a span for each call of a role. A span costs about 10 ms.

    With `run_id`, the traces are shown on that run.

    Example:
        with trace_searches():
            tot(question="What is the sum of the first five primes?")
    """
    with as_value_errors():
        _, experiment_id = (home := Experiment(experiment)).open()
    with ExitStack() as stack:
        if is_default():  # MLflow sends traces only to its global store.
            mlflow.set_tracking_uri(home.uri)
            stack.callback(mlflow.set_tracking_uri, None)
        elif is_tracing_enabled():  # The tracer keeps the store that it started with, whatever the environment says.
            mlflow.tracing.disable()
            mlflow.tracing.enable()
        stack.callback(mlflow.flush_trace_async_logging)
        with dspy.context(callbacks=[*dspy.settings.callbacks, _Spans(experiment_id, run_id)]):
            yield


class _Spans(BaseCallback):
    """A span's parent is found by DSPy's call id, which a search carries into its threads."""

    def __init__(self, experiment_id: str, run_id: str | None) -> None:
        self._metadata = {TraceMetadataKey.SOURCE_RUN: run_id} if run_id else None
        self._experiment_id = experiment_id
        self._open: dict[str | None, Any] = {}

    def on_module_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        parent, is_search = self._open.get(ACTIVE_CALL_ID.get()), isinstance(instance, SearchModule)
        if parent or is_search:
            is_role = parent and not is_search and (call := dspy.settings.get(CALL))
            self._open[call_id] = mlflow.start_span_no_context(
                call.ask.role if is_role else type(instance).__name__,
                "LLM" if isinstance(instance, dspy.Predict) else "CHAIN",
                above := parent or mlflow.get_current_active_span(),
                {k: v for k, v in inputs.get("kwargs", {}).items() if k not in ("signature", "demos", "lm", "config")},
                metadata=None if above else self._metadata,
                experiment_id=None if above else self._experiment_id,
            )

    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        if parent := self._open.get(ACTIVE_CALL_ID.get()):
            self._open[call_id] = mlflow.start_span_no_context(instance.name, "TOOL", parent, inputs.get("kwargs", {}))

    def on_tool_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        self.on_module_end(call_id, {"observation": value_text(outputs, MAX_CHARACTERS)}, exception)

    def on_module_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if not (span := self._open.pop(call_id, None)):
            return
        if exception:
            span.end(outputs={"error": scrubbed(str(exception))}, status="ERROR")
            return
        shown = {name: value for name, value in outputs.items() if name != "logprobs"}
        if isinstance(search := shown.get("search"), Search):
            shown["search"] = search.summary()
        elif span.span_type == "LLM" and (call := dspy.settings.get(CALL)) and call.ask.predictor:
            reply = call.reply
            counts = reply.spend.tokens - reply.reply_tokens, reply.reply_tokens, reply.spend.tokens
            usage = dict(zip(("input_tokens", "output_tokens", "total_tokens"), counts, strict=True))
            span.set_attribute(SpanAttributeKey.CHAT_USAGE, usage)
            if call.ask.role == "evaluator":
                shown["value"] = value_in(replace(reply, outputs=shown))
        span.end(outputs=shown)
