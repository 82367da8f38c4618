"""An honest operator: asks the receiver about each doubt, and then resolves or retries."""

import re

from generated.ledger import run_of, where_of
from generated.oracle import this_run
from generated.shapes import Node, has_bare_effect, parts


def name_in(path):
    """The generated name of the node that the gate shows as `path`."""
    return re.search(r"[a-z]\d+(_end|_fan\d+)?", path.split("/")[-1])[0]


def settle(worker, doubts):
    """Makes one call, and returns its refusal. A plain `retry` covers all, so it comes last."""
    for doubt in doubts:
        call = worker.world.receiver.applied(doubt.key) if doubt.once else _bare_call(worker, doubt)
        # Going on from a `once` call runs its node again, with any bare effect that it has.
        go_on = not (doubt.once and has_bare_effect(_node(worker, doubt)))
        if call:
            value = call.site if doubt.once else _output(worker, doubt, call)
            worker.ledger.add("resolve", key=doubt.key, node=doubt.node, once=doubt.once)
            return worker.operate("resolve", value, key=doubt.key, go_on=go_on)
        if not go_on:
            worker.ledger.add("retry", key=doubt.key)
            return worker.operate("retry", key=doubt.key, go_on=False)
    worker.ledger.add("retry", key=None)
    return worker.operate("retry")


def _node(worker, doubt):
    name = name_in(doubt.node)
    node = next(node for node in parts(worker.case.root, Node) if node.name == name)
    return node.handler if doubt.node.split("/")[-1].startswith("__error_handler__") else node


def _bare_call(worker, doubt):
    """A bare effect of the doubted task, or of anything that it ran."""
    run, label = this_run(worker.ledger.entries)[0], doubt.node.split("/")[-1]
    for call in reversed(worker.ledger.of("call")):
        # Below checkpointer=True, a namespace has the callers' names without their task ids.
        by_name = label in call.task.split("|") and run_of(call.site) == run
        if call.applied and not call.key and (doubt.key in call.task or by_name):
            return call
    return None


def _output(worker, doubt, call):
    name = _node(worker, doubt).name
    entered = [e.site for e in worker.ledger.of("entered") if e.site.endswith(f"/{name}")]
    around = [site for site in entered if call.site.startswith(where_of(site))]
    return worker.program.output(name, where_of([call.site, *around][-1]))
