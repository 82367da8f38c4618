"""What the model and the caller see of an agent under `OnceMiddleware`."""

import itertools
import re

import pytest
from gate_agents import (
    APPROVE,
    agent,
    approved,
    ask_for,
    decide,
    fails_once,
    layers,
    paid,
    refund_tool,
    refunds,
    reply,
    say,
)
from gate_rig import CONFIG
from langgraph.types import Command

from resumegate import InDoubt, UnknownTicket, WrongState


def test_new_input_while_parked_drops_the_question(each_mode):
    with each_mode.open(agent(refund_tool(each_mode))) as client:
        ticket = ask_for(client, 1)
        assert "has no result" in reply(client.invoke(say("Never mind."), CONFIG))
        with pytest.raises(UnknownTicket):
            decide(client, ticket, APPROVE)
        assert (client.pending(), paid(each_mode)) == ([], [])


@pytest.mark.parametrize("chunks", [1, 2, 3])
def test_new_input_after_a_dropped_stream(saver_site, chunks):
    with saver_site.open(agent(refund_tool(saver_site))) as client:
        answer = Command(resume={ask_for(client, 1): {"decisions": [APPROVE]}})
        if client.run:
            stream = client.graph.astream(answer, CONFIG)

            async def drop():
                for _ in range(chunks):
                    await anext(stream)
                await stream.aclose()

            client.run(drop())
        else:
            stream = client.graph.stream(answer, CONFIG)
            list(itertools.islice(stream, chunks))
            stream.close()
        try:
            output = client.invoke(say("Did it work?"), CONFIG)
        except WrongState:
            client.recover(CONFIG)
            output = client.invoke(say("Did it work?"), CONFIG)
        assert client.stalled() == {}
    assert ("refunded 1" in reply(output)) == bool(paid(saver_site))
    assert paid(saver_site) == [1] or (chunks, paid(saver_site)) == (1, [])


def test_after_a_cancel_the_model_hears_of_the_doubt_and_cannot_repeat_the_call(each_mode):
    site = each_mode
    refund = refund_tool(site, after=fails_once(site, TimeoutError()))
    with site.open(agent(refund, arrange=layers(["catch", "once"]))) as client:
        with pytest.raises(InDoubt) as stop:
            approved(client, 1)
        client.cancel(CONFIG)
        assert "not known yet" in reply(client.invoke(say("Well?"), CONFIG))
        with pytest.raises(InDoubt):
            approved(client, 1)
        with pytest.raises(InDoubt):  # The call that waited is just like the one that did happen.
            client.resolve(CONFIG, "found", key=stop.value.doubts[0].key)
        assert reply(client.resolve(CONFIG, "the same")) == "found | the same"
    assert paid(site) == [1]


def test_without_faults_it_looks_like_stock(each_mode):
    def observe(thread, **how):
        config = {"configurable": {"thread_id": thread}}
        arrange = (lambda *both: both) if how["gate"] else (lambda approval, _: [approval])
        with each_mode.open(agent(refund_tool(each_mode), arrange=arrange), **how) as client:

            async def events(input):
                stream = client.graph.astream_events(input, config)
                return [(event["event"], event["name"]) async for event in stream]

            def approval():
                ticket = client.get_state(config).interrupts[0].id
                return Command(resume={ticket: {"decisions": [APPROVE]}})

            modes = {"stream_mode": ["values", "updates"]}
            seen = client.chunks(refunds(1), config, **modes)
            seen += client.chunks(approval(), config, **modes)
            if client.run:
                seen += client.run(events(refunds(2))) + client.run(events(approval()))
            graph = client.graph
            seen += [client.get_state(config).values, list(graph.nodes)]
            seen += [list(graph.get_input_jsonschema()["properties"])]
            seen += [list(graph.get_output_jsonschema()["properties"])]
        return re.sub(r"[0-9a-f-]{32,}", "ID", repr(seen)).split(", ")

    assert observe("gated", gate=True) == observe("stock", gate=False)
