import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.hosts.remote.wire import Decoder, encode
from resumebench.secrets import redact

messages = st.lists(st.dictionaries(st.text(), st.text() | st.integers(), max_size=3), max_size=4)


@given(messages, st.integers(1, 40))
def test_messages_survive_being_cut_anywhere(sent, size):
    stream, decoder = b"".join(map(encode, sent)), Decoder()
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [message for chunk in chunks for message in decoder.feed(chunk)] == sent


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:s3cret@db/x",
        "postgresql://me:s3@cret@db/x",
        "postgresql://db/x?password=s3cret&user=me",
        "host=db password = 's3 cret' user=me",
    ],
)
def test_a_password_is_removed_and_the_rest_kept(text):
    shown = redact(text)
    assert "s3" not in shown
    assert "cret" not in shown
    assert "db" in shown
