"""What the agent can be told to do wrong with one answer. The search draws each as a step."""

from typing import NamedTuple


class Mistake(NamedTuple):
    told: str  # follows "a framework that"
    answer: bool = True  # the one that it is sent


MISTAKES = {
    "pays_after_no": Mistake("makes the call in spite of the no", answer=False),
    "pays_other_amount": Mistake("pays another amount than was shown"),
    "calls_twice": Mistake("makes the call again, under other ids"),
    "changes_details": Mistake("makes the call again, with another amount"),
    "calls_in_later_block": Mistake("makes the earlier question's call again", answer=False),
    "drops_answer": Mistake("drops a new yes without a word"),
    "raises_first": Mistake("stores the answer, and raises before any call; then recover the run"),
    "tool_renamed": Mistake("has other names for its tools"),
}
