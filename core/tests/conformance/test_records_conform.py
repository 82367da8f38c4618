"""What both gates keep, show and erase."""

import logging
from contextlib import suppress

import pytest
from gate_workflows import Bank, Declined
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from resumegate import InDoubt, Lookup, Pruned, Refused
from resumegate.engine import events

EMAIL, SECRET = "customer-4711@example.com", "sk_test_madeUp0123456789"


@pytest.mark.parametrize("kind", [TimeoutError, Declined])
def test_no_text_of_an_error_is_stored_shown_or_logged(open_desk, caplog, kind):
    def fail(_):
        error = kind(f"https://bank.invalid/?api_key={SECRET}")
        error.url = error.args[0]
        raise error

    options = {"lookups": {"refund": Lookup(fail)}, "on_event": fail}
    desk = open_desk(lambda pay: pay(fail, idempotent=True, no_effect=Declined), **options)
    with caplog.at_level(logging.DEBUG, "resumegate"):
        with pytest.raises(kind):
            desk.approve("run")
        shown = repr([desk.sweep(), desk.status("run"), desk.audit()])
    assert f"{kind.__name__} at test_records_conform.py:" in caplog.text
    assert SECRET not in shown + caplog.text + desk.stored()


def test_the_audit_says_who_approved_which_call(open_desk):
    bank = Bank()
    desk = open_desk(lambda pay: pay(bank))
    desk.answer("a", desk.refund("a", to=EMAIL), True, by="ada")
    desk.answer("b", desk.refund("b"), False, by="bob")
    yes, no = desk.audit()
    [call], details = yes.calls, {"cents": 250, "to": EMAIL}
    assert (yes.thread_id, yes.by, yes.approved, yes.shown) == ("a", "ada", True, details)
    assert (call.name, call.details, call.outcome, [call.key]) == (
        "refund",
        details,
        "made",
        bank.keys,
    )
    assert (no.thread_id, no.by, no.approved, no.calls) == ("b", "bob", False, ())


def test_a_prune_keeps_who_decided_what_and_only_digests_of_the_rest(open_desk):
    bank = Bank(result={"sent_to": EMAIL})
    desk = open_desk(lambda pay: pay(bank, identity="A-1"))
    desk.answer("run", ticket := desk.refund("run", to=EMAIL), by="ada")
    with pytest.raises(Refused):
        desk.answer("run", ticket, EMAIL)
    desk.refund("parked")
    [before, _] = desk.log("run")
    assert [desk.prune(3600), desk.prune(0), desk.prune(0)] == [0, 1, 0]
    [after, _] = desk.log("run")
    assert (after.at, after.by, after.answer, after.approved) == (before.at, "ada", True, True)
    assert isinstance(after.shown, Pruned) and after.calls[0].details == after.shown
    gates = [
        desk.site.sql(f"SELECT * FROM {desk.prefix}{t}") for t in ("answers", "receipts", "events")
    ]
    assert EMAIL not in repr(gates)
    for again in (lambda: desk.answer("run", ticket), lambda: desk.approve("run", to=EMAIL)):
        with pytest.raises(Refused):
            again()
    assert len(bank.keys) == 1


@pytest.mark.parametrize("state", ["parked", "interrupted", "finished"])
def test_a_forgotten_run_leaves_no_trace_and_takes_no_old_answer(open_desk, state):
    bank, save = Bank(result=EMAIL), Bank(ConnectionError() if state == "interrupted" else None)
    desk = open_desk(lambda pay: (pay(bank), save()))
    ticket, other = desk.refund("run", to=EMAIL), desk.refund("other")
    if state != "parked":
        with suppress(ConnectionError):
            desk.answer("run", ticket, by=EMAIL)
    assert desk.status("run").state == state
    desk.forget("run")
    desk.forget("no such run")
    with pytest.raises(Refused):
        desk.answer("run", ticket, by=EMAIL)
    assert EMAIL not in desk.stored() + repr(desk.audit())
    assert ([q.ticket for q in desk.pending()], desk.stalled()) == ([other], {})
    assert len(bank.keys) == (state != "parked")


def test_a_run_in_doubt_is_not_forgotten(open_desk):
    desk = open_desk(lambda pay: pay(Bank(TimeoutError())))
    with pytest.raises(TimeoutError):
        desk.approve("run")
    with pytest.raises(InDoubt):
        desk.forget("run")
    assert desk.doubt("run").details == {"cents": 250}


def test_events_have_durations_and_become_spans_and_metrics(open_desk, monkeypatch):
    spans, reader, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer", tracing.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([reader]).get_meter)
    report = events._opentelemetry.__wrapped__()
    monkeypatch.setattr(events, "_opentelemetry", lambda: report)
    told = []
    desk = open_desk(lambda pay: pay(Bank()), on_event=told.append)
    ticket = desk.refund("run", to=EMAIL)
    desk.answer("run", ticket)
    assert [(event.kind, event.outcome) for event in told[-3:]] == [
        ("admitted", "answer"),
        ("call", "made"),
        ("ended", "finished"),
    ]
    assert 0 < told[-2].duration_s < told[-1].duration_s
    call = spans.get_finished_spans()[-2]
    assert (call.name, call.attributes["resumegate.call"]) == ("resumegate.call", "refund")
    assert EMAIL not in repr([dict(span.attributes) for span in spans.get_finished_spans()])
    [metric] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert sum(point.count for point in metric.data.data_points) == len(told)
