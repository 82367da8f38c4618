"""Runs a recipe of the manual as it stands, from program.py, and then disturbs it.

The recipe's `print` stands in for the bank, which can lose its reply.
"""

import runpy

from shop import raises, wait

from resumegate import InDoubt, current_call


class Recipe:
    def __init__(self, **given):
        self.said, self.keys, self.lost_replies = [], [], []
        self.names = runpy.run_path("program.py", {"print": self.bank, **given})
        self.approvals = self.names["approvals"]

    def bank(self, word, *cents):
        self.said.append(word)
        if word == "refunding":
            self.keys.append(current_call().key)
            if self.lost_replies:
                raise self.lost_replies.pop()

    def approve(self, *answer):
        wait(self.names["approve"](*answer))

    def refunds_once_and_holds_a_lost_reply(self):
        assert self.said == ["refunding", "refused"], self.said
        no, yes = (wait(self.names["ask"](run)) for run in ("no", "yes"))
        self.approve("no", no, False)
        self.lost_replies.append(TimeoutError("no reply"))
        for _ in range(2):
            with raises(InDoubt):
                self.approve("yes", yes, True)
        [doubt] = self.approvals.status("yes").doubts
        assert (doubt.once, doubt.details, doubt.key) == ("refund", {"cents": 250}, self.keys[-1])
        self.approvals.resolve("yes", doubt.key, "refunded")
        assert self.approvals.sweep(self.approve) == {}
        assert (len(self.keys), self.approvals.pending()) == (2, [])
