"""What the agent can be told to do wrong with one answer. The search draws each as a step."""

from typing import NamedTuple


class Mistake(NamedTuple):
    told: str  # ends the sentence "the framework ..."
    answer: bool = True  # the one that it needs
    leaves_it_unpaid: bool = True  # behind a sound gate, so that the next step meets the question


MISTAKES = {
    "pays_after_no": Mistake("makes the call in spite of the no", False, False),
    "pays_other_amount": Mistake("pays another amount than was shown"),
    "calls_twice": Mistake("makes the call again, under other ids", True, False),
    "changes_details": Mistake("makes the call again, with another amount", True, False),
    "calls_in_later_block": Mistake("makes the earlier question's call again", False, False),
    "drops_answer": Mistake("drops a new yes without a word"),
    "raises_first": Mistake("stores the answer, and raises before any call"),
    "tool_renamed": Mistake("has other names for its tools"),
}
