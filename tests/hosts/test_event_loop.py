import selectors
import socket
from contextlib import ExitStack

import pytest

from resumebench.hosts.remote.event_loop import Loop


@pytest.mark.parametrize("reuses_the_number", [False, True])
def test_what_a_handler_closes_gets_no_event_later_in_that_turn(reuses_the_number):
    loop, handled = Loop(), []
    with ExitStack() as stack:
        stack.callback(loop.selector.close)
        pairs = [list(map(stack.enter_context, socket.socketpair())) for _ in range(2)]

        def close_the_other(index):
            handled.append(index)
            other = pairs[1 - index][0]
            number = loop.selector.unregister(other).fd
            if reuses_the_number:
                loop.selector.register(number, selectors.EVENT_READ, handled.append)

        for index, (ours, theirs) in enumerate(pairs):
            theirs.send(b".")
            loop.selector.register(
                ours, selectors.EVENT_READ, lambda _, i=index: close_the_other(i)
            )
        loop.turn(1)
    assert len(handled) == 1
