"""What the AG-UI client makes of events. The jsonpatch package is the oracle for patches."""

import jsonpatch
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.scenarios.service.clients.ag_ui_transcript import Transcript
from resumebench.scenarios.service.clients.json_patch import patched

NAMES = st.sampled_from(["a", "b", "0", "a/b", "~1", ""])
VALUES = st.recursive(
    st.none() | st.integers(2, 5) | st.sampled_from("xy"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)
USER = {"id": "u", "role": "user", "content": "Refund it."}
CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": '{"n": 9}'}}


def after(*events):
    transcript = Transcript({"messages": [USER], "state": {"n": 1}})
    for kind, fields in events:
        transcript.take({"type": kind, **fields})
    return transcript.to_send()


@given(VALUES, VALUES)
def test_a_patch_does_what_the_reference_does(old, new):
    patch = jsonpatch.make_patch({"v": old}, {"v": new})
    try:
        expected = patch.apply({"v": old})
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException):
        return
    assert patched({"v": old}, patch.patch) == expected


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "replace", "path": "/absent", "value": 1},
        {"op": "add", "path": "/list/2", "value": 1},
        {"op": "remove", "path": "/list/-"},
        {"op": "remove", "path": "/list/-1"},
        {"op": "add", "path": "/list/0/0", "value": 1},
        {"op": "add", "path": "list", "value": 1},
        {"op": "test", "path": "/list", "value": []},
        {"op": "merge", "path": "/list"},
        "add",
    ],
)
def test_a_patch_that_does_not_fit_is_refused(operation):
    with pytest.raises(ValueError):
        patched({"list": ["x"]}, [operation])


def test_the_state_follows_snapshots_and_whole_patches():
    good = [{"op": "copy", "from": "/l/0", "path": "/l/-"}, {"op": "add", "path": "/m", "value": 0}]
    half_good = [{"op": "remove", "path": "/m"}, {"op": "remove", "path": "/m"}]
    deltas = [("STATE_DELTA", {"delta": delta}) for delta in (good, half_good)]
    assert after(("STATE_SNAPSHOT", {"snapshot": {"l": [7]}}), *deltas)["state"] == (
        {"l": [7, 7], "m": 0}
    )


@pytest.mark.parametrize("chunked", [False, True])
def test_streamed_events_make_the_messages(chunked):
    call = {"toolCallId": "c", "toolCallName": "refund", "parentMessageId": "m"}
    whole = [
        ("TEXT_MESSAGE_START", {"messageId": "m"}),
        *(("TEXT_MESSAGE_CONTENT", {"messageId": "m", "delta": part}) for part in "ok"),
        ("TOOL_CALL_START", call),
        ("TOOL_CALL_ARGS", {"toolCallId": "c", "delta": '{"n": 9}'}),
        ("TOOL_CALL_END", {"toolCallId": "c"}),
    ]
    chunks = [
        ("TEXT_MESSAGE_CHUNK", {"messageId": "m", "delta": "o"}),
        ("TEXT_MESSAGE_CHUNK", {"delta": "k"}),
        ("TOOL_CALL_CHUNK", {**call, "delta": '{"n":'}),
        ("TOOL_CALL_CHUNK", {"delta": " 9}"}),
    ]
    later = [
        ("TOOL_CALL_START", call),
        ("TEXT_MESSAGE_CHUNK", {"messageId": "last", "delta": "Done."}),
        ("TOOL_CALL_RESULT", {"messageId": "r", "toolCallId": "c", "content": "paid"}),
    ]
    assert after(*(chunks if chunked else whole), *later)["messages"] == [
        USER,
        {"id": "m", "role": "assistant", "content": "ok", "toolCalls": [CALL]},
        {"id": "r", "role": "tool", "toolCallId": "c", "content": "paid"},
        {"id": "last", "role": "assistant", "content": "Done."},
    ]


def test_a_snapshot_replaces_all_but_reasoning_and_no_activity_is_sent():
    asked = {"id": "new", "role": "assistant", "toolCalls": [CALL]}
    sent = after(
        ("REASONING_MESSAGE_CONTENT", {"messageId": "t", "delta": "Hm."}),
        ("REASONING_ENCRYPTED_VALUE", {"subtype": "message", "entityId": "t", "encryptedValue": 1}),
        ("TEXT_MESSAGE_CHUNK", {"messageId": "draft", "delta": "..."}),
        ("MESSAGES_SNAPSHOT", {"messages": [USER, asked, {"id": "a", "role": "activity"}]}),
    )
    thought = {"id": "t", "role": "reasoning", "content": "Hm.", "encryptedValue": 1}
    assert sent["messages"] == [USER, thought, asked]


KINDS = (
    "STATE_DELTA MESSAGES_SNAPSHOT RUN_STARTED TOOL_CALL_START TOOL_CALL_RESULT TEXT_MESSAGE_END"
)
FIELDS = "delta messages input messageId toolCallId toolCallName content metadata id"


@given(
    st.lists(
        st.tuples(
            st.sampled_from(KINDS.split()), st.dictionaries(st.sampled_from(FIELDS.split()), VALUES)
        ),
        max_size=4,
    )
)
def test_malformed_events_leave_messages_that_can_be_sent(events):
    assert all(isinstance(message, dict) for message in after(*events)["messages"])
