"""Tells the user's `on_event`, and OpenTelemetry where it is installed, what the gate does."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from functools import cache

from resumegate.engine.failures import describe
from resumegate.engine.status import Event

logger = logging.getLogger("resumegate")

OnEvent = Callable[[Event], object]


def tell(on_event: OnEvent | None, event: Event) -> None:
    for listener in filter(None, (on_event, _opentelemetry())):
        try:
            listener(event)
        except Exception as error:
            logger.error("a listener to the gate's events raised %s", describe(error))


@cache
def _opentelemetry() -> OnEvent | None:
    """The API alone sends nothing anywhere: that takes an SDK which the application sets up."""
    try:
        from opentelemetry import metrics, trace
    except ImportError:
        return None
    tracer = trace.get_tracer("resumegate")
    durations = metrics.get_meter("resumegate").create_histogram(
        "resumegate.duration", "s", "How long admissions, refusals, calls and runs took"
    )

    def report(event: Event) -> None:
        labels = {"resumegate.kind": event.kind, "resumegate.outcome": event.outcome}
        if event.name:
            labels["resumegate.call"] = event.name
        durations.record(event.duration_s, labels)
        ended_ns = time.time_ns()
        span = tracer.start_span(
            f"resumegate.{event.kind}",
            attributes=labels | {"resumegate.thread_id": event.thread_id},
            start_time=ended_ns - round(event.duration_s * 1e9),
        )
        span.end(ended_ns)

    return report
