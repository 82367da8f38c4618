"""Judges a ledger. Nothing here asks the gate."""

from collections import Counter
from typing import NamedTuple

from generated.ledger import items_of, run_of, step_of, where_of
from generated.shapes import Graph, Node, parts


class Finding(NamedTuple):
    kind: str
    detail: str


def judge(case, entries):
    """The findings, and a count of what would be findings if they were the gate's doing."""
    excused = Counter(entry.reason for entry in _of(entries, "excused"))
    findings = [
        *_repeats(entries, excused),
        *_calls_beside_an_open_one(entries),
        *_wrong_results(entries),
        *_wrong_answers(entries),
        *_unapproved_effects(entries),
        *_passed_breakpoints(case, entries),
        *_skipped_nodes(case, entries),
        *(Finding(entry.kind, entry.detail) for entry in entries if entry.what == "finding"),
    ]
    return findings, excused


def _of(entries, what):
    return [entry for entry in entries if entry.what == what]


def _numbered(entries, what):
    return [(at, entry) for at, entry in enumerate(entries) if entry.what == what]


def last_node(case):
    return f"{case.root.name}_end" if isinstance(case.root, Graph) else case.root.name


def this_run(entries):
    """The newest run of which a node has started, and the entries since its input."""
    run = max((run_of(entry.site) for entry in _of(entries, "entered")), default=0)
    start = next((at for at, entry in _numbered(entries, "input") if entry.run == run), 0)
    return run, entries[start:]


def has_ended(case, entries):
    run, entries = this_run(entries)
    turn = f"+{case.root.name}" if isinstance(case.root, Graph) and case.root.loops else ""
    return any(done.site == f"r{run}{turn}/{last_node(case)}" for done in _of(entries, "done"))


def open_calls(entries):
    """The calls of which the gate cannot know the outcome, and that nobody has settled.

    Of a bare effect it knows only if its worker died: a lost reply may have been caught.
    """
    calls = {}
    for entry in entries:
        if entry.what == "call":
            calls.pop(entry.key or entry.site, None)
            if entry.fault and entry.fault.startswith(("kill", "lost") if entry.key else "kill"):
                calls[entry.key or entry.site] = entry
        elif entry.what == "retry" and not entry.key:
            calls.clear()
        elif entry.what in ("retry", "resolve"):
            calls = {k: call for k, call in calls.items() if call.key and k != entry.key}
    return list(calls.values())


def _repeats(entries, excused):
    latest = {}
    for at, call in _numbered(entries, "call"):
        if not call.applied:
            continue
        effect = call.identity or call.site
        if effect in latest:
            if excuse := _excuse(entries, latest[effect], at):
                excused[excuse] += 1
            else:
                yield Finding("repeat", f"{effect} was applied twice")
        latest[effect] = at


def _excuse(entries, first_at, second_at):
    first, second, between = entries[first_at], entries[second_at], entries[first_at:second_at]
    if second.identity or first.checkpoint == second.checkpoint:
        return None
    run = run_of(second.site)
    if any(edit.run == run and edit.rewinds for edit in _edits(entries[:second_at])):
        return "an edit sent the run back to an earlier node"
    if first.kind == "bare" and _of(between, "edit") and first not in open_calls(between):
        return "an edit ran a finished node with a bare effect again"
    return None


def _edits(entries):
    """The last word on each edit. One whose worker died may have done anything."""
    return {edit.number: edit for edit in _of(entries, "edit")}.values()


def _calls_beside_an_open_one(entries):
    """The same step, in a later run or turn, while its first call may or may not have landed."""
    for at, call in _numbered(entries, "call"):
        if not call.applied or call.identity:
            continue
        for earlier in open_calls(entries[:at]):
            same = all(part(earlier.site) == part(call.site) for part in (step_of, items_of))
            if same and earlier.applied and earlier.site != call.site:
                yield Finding("repeat", f"{call.site} was applied while {earlier.site} was open")


def _wrong_results(entries):
    """A call that gets another's result was silently left out."""
    for at, result in _numbered(entries, "result"):
        source = [c for c in _of(entries[:at], "call") if c.applied and c.site == result.receipt]
        if result.identity:
            is_right = any(call.identity == result.identity for call in source)
        else:
            # Asking again for what was left open may get the answer to the first request.
            asked_again = step_of(result.receipt) == step_of(result.site) and any(
                call.fault for call in source
            )
            is_right = source and (result.receipt == result.site or asked_again)
        if not is_right:
            yield Finding("wrong result", f"{result.site} got the result of {result.receipt}")


def _wrong_answers(entries):
    refused = {number for call in _of(entries, "refused") for number in call.answers}
    by_ticket, answered = {}, set()
    for entry in entries:
        if entry.what == "received":
            answer = entry.answer
            answered.add(entry.site)
            if answer["question"] != entry.site:
                yield Finding("misrouted", f"{entry.site} got the answer to {answer['question']}")
            elif answer["number"] in refused:
                yield Finding("misrouted", f"{entry.site} got an answer that was refused")
            elif by_ticket.setdefault(answer["ticket"], answer) != answer:
                yield Finding("misrouted", f"{entry.site} got two answers under one ticket")
        elif entry.what in ("edit", "input"):
            answered.clear()
        elif entry.what == "shown" and not _of(this_run(entries)[1], "edit"):
            for site in answered.intersection(entry.sites):
                yield Finding("asked again", f"{site} was asked after it had got its answer")


def _unapproved_effects(entries):
    approved = set()
    for entry in entries:
        if entry.what == "answer" and entry.answer["yes"]:
            approved.add(entry.answer["question"])
        elif entry.what == "call" and entry.approval and entry.approval not in approved:
            yield Finding("unapproved", f"{entry.site} ran without a yes to {entry.approval}")


def _behind_breakpoints(case):
    """For each node behind a breakpoint: the nodes that it runs, and those that run before it."""
    for graph in parts(case.root, Graph):
        tails = []
        for stage in graph.stages:
            for branch in stage.branches:
                for node, before in zip(branch, [tails, *([n] for n in branch)], strict=False):
                    paused = len(before) == 1 and before[0].pause == "after"
                    if node.pause == "before" or (paused and not before[0].handler):
                        yield _names(node), _names(tuple(before))
            tails = [branch[-1] for branch in stage.branches]


def _names(shape):
    return {node.name for node in parts(shape, Node)}


def _passed_breakpoints(case, entries):
    first_entries = {}
    for at, entry in _numbered(entries, "entered"):
        first_entries.setdefault(entry.site, at)
    for guarded, earlier in _behind_breakpoints(case):
        for site, at in first_entries.items():
            if step_of(site) not in guarded:
                continue
            since = [n for n, entry in _numbered(entries, "input") if entry.run == run_of(site)]
            since += [
                n
                for other, n in first_entries.items()
                if n < at and step_of(other) in earlier and where_of(other) == where_of(site)
            ]
            if not _of(entries[max(since) : at], "pass"):
                yield Finding("unapproved", f"{site} ran though nobody passed its breakpoint")


def _certain_nodes(graph):
    for node in graph.nodes:
        if not node.graph:
            yield node.name
        elif not node.handler:
            yield from _certain_nodes(node.graph)


def _skipped_nodes(case, entries):
    run, since_input = this_run(entries)
    steered = _of(since_input, "edit") or any(not e.once for e in _of(since_input, "resolve"))
    if isinstance(case.root, Graph) and has_ended(case, entries) and not steered:
        entered = {step_of(e.site) for e in _of(entries, "entered") if run_of(e.site) == run}
        for name in set(_certain_nodes(case.root)) - entered:
            yield Finding("skipped", f"run {run} ended without running {name}")
