"""What to do about a finding, in terms of the code that has it. The surest remedy comes first."""

import ast
import shlex
from dataclasses import dataclass

from resumebench.analysis.kinds.check import causes
from resumebench.analysis.kinds.check.causes import Cause
from resumebench.analysis.sites import Made, Put

_GATE = "Put the graph behind the gate: resumegate.gated(graph). --set gate=resumegate tries it."
_ON_MONGODB = (
    'Put the call behind resumegate.Approvals. "LangGraph on MongoDB" in docs/recipes.md shows how.'
)
_KEY = "Send an idempotency key that is the same on every attempt, and name it with --key."
_STEADY_KEY = (
    "The call has a key, but each attempt has another. Make it from what the input names, such "
    "as the order's id."
)
_TIMELINE = "The probe's timeline shows which call failed, and the logs show why."
# For calls that were seen only as HTTP requests, so that nothing is known of the code.
_SAME_KEY = "Send an idempotency key that is the same on every attempt, and name it as `key`."
_CLAIM = (
    "Take the answer with one conditional write to the shared database, by the question's id, "
    "before the effect, and refuse the others."
)
_RECORD = "Record the call before making it, and wait for a person if no result follows."
_ALWAYS = "If it is meant to fire whatever the answer, list it under `always`."
_BY_ID = [
    "Have each answer name its question, and refuse one that is not open. A recovery must leave a "
    "run alone while it waits for its answer."
]
_PLAINLY = [
    "The service makes the same request twice. Code above a question often runs again on resume: "
    "move the call below it, or store its result.",
    "If both are meant, say how many are due, under `fires`.",
]
_IS_IT_THE_YES = "If the program takes another answer for a yes, give that one as `answer`."
_WHATEVER_THE_CODE = {
    causes.NEVER_ASKS: [
        "Ask before the call, and make it only after a yes.",
        "If this input needs no approval, check one that does.",
    ],
    causes.SWALLOWED: [
        "interrupt() works by raising GraphInterrupt, and something around it catches that: an "
        "`except Exception`, a tool wrapper or a retry layer. Put `except "
        "langgraph.errors.GraphBubbleUp: raise` before that handler."
    ],
    causes.UNANSWERED: ["Give each question an id of its own, and have it wait for that id."],
    causes.AFTER_NULL: [
        "Make the call only if the answer equals the yes. To `is not False`, or with a default "
        'of true, a missing answer is a yes. To `!= "no"`, so is any other word.'
    ],
    causes.OTHER_VALUE: [
        "Show and send the same stored value.",
        "If the two are meant to differ, as dollars and cents do, name the field under `waive`.",
    ],
    causes.OTHER_ARGUMENTS: [
        "Put a digest of the arguments in a sealed `requestState`, and refuse an answer that comes "
        "without that state or with other arguments."
    ],
    causes.SAME_PAYMENT: [
        "Make the call in one place, or give both calls one idempotency key.",
        "If both are meant, say how many are due, under `fires`.",
    ],
    causes.KEY_WITH_OTHER_ARGUMENTS: [
        "Work out the arguments once and store them, so that every attempt sends the same. Give "
        "different calls different keys. A receiver refuses or drops the second of these."
    ],
    causes.KEY_OF_ANOTHER_INPUT: [
        "Make the key from what names the order. As it is, the receiver takes each later order "
        "for a repeat of the first, and never carries it out."
    ],
    causes.KEY_DROPPED: [
        "Store that the call was made, and do not make it again. A receiver keeps a key for about "
        "a day, and a person can take longer to answer."
    ],
    causes.ASKED_AGAIN: [
        "Store the answer with the run before acknowledging it. Check whether the framework "
        "still has the answer once its state has been saved and loaded.",
        _IS_IT_THE_YES,
    ],
    causes.QUESTION_VANISHED: ["Go on with the run only once every open question has its answer."],
    causes.NEVER_PAID: [
        "Follow the yes to the call. The log in the run folder may show an error that was caught.",
        _IS_IT_THE_YES,
    ],
    causes.REFUSAL_SWALLOWED: [
        "Let the error stop the run, or record the failure in its state, so that someone retries."
    ],
    causes.MODEL_RETRY: [
        "Do not tell the model of an error after which the call may have happened. Stop the run, "
        "or make the key from the order and not from the tool call's id."
    ],
}
_WITHOUT_CODE = {
    causes.RUNS_AGAIN: _PLAINLY,
    causes.SURPLUS: ["Store what has been done, and look there first.", _SAME_KEY],
    causes.RACED: [_CLAIM, _SAME_KEY],
    causes.RESENT: [_CLAIM, _SAME_KEY],
    causes.RACING_NO: [_CLAIM],
    causes.DECLINED: ["Store a no as you would a yes, and refuse any later answer to it."],
    causes.OTHER_REQUEST: _BY_ID,
    causes.TURNED: _BY_ID,
    causes.NEW_INPUT: ["Refuse or ignore a start for a run that exists.", _SAME_KEY],
    causes.CRASHED: [_SAME_KEY, _RECORD],
    causes.MODEL_ERROR: ["Store the call's result before asking the model again.", _SAME_KEY],
    causes.LATER_MESSAGE: ["Mark an answer as used once its call is made.", _SAME_KEY],
    causes.RETRIED: [_SAME_KEY, "Retry no call that may have had its effect."],
    causes.LOST: ["Mark the run as done only after its effect, and give each effect its own key."],
    causes.STRANDED: [
        "Have the service take up runs that have stopped short, and set `recover_s` above the time "
        "that this takes. If a request does it, give that as [requests.recover]. Keep runs where "
        "every replica finds them."
    ],
    causes.BEFORE_ANSWER: ["Make the call only after a yes.", _ALWAYS],
    causes.AFTER_NO: ["Make the call only if the answer is a yes.", _ALWAYS],
}
_STRANDED_IN = {
    "MCP": [
        "Have every replica take a confirmation that another has asked for: give them one key for "
        "`requestState`, and one store. If you run a single process, set `replicas = 1`.",
        "If the tool cannot go on after a fault, have it say so with an error result.",
    ],
    "A2A": [
        "Keep tasks where every replica finds them. Have a task that was cut short go on, or fail, "
        "and set `recover_s` above the time that this takes. As it is, it is `working` for ever."
    ],
}
_CURED = (  # by the gate
    *(causes.RACED, causes.RESENT, causes.RACING_NO, causes.OTHER_REQUEST, causes.TURNED),
    *(causes.CRASHED, causes.MODEL_ERROR, causes.LATER_MESSAGE, causes.DECLINED),
)


@dataclass(frozen=True)
class Code:
    """What is known of the code that a finding is about."""

    step: str
    call: Made
    question: Put | None
    gated: bool  # by resumegate, of which the remedies speak
    keyed: bool
    over_http: bool
    is_a_graph: bool = True
    framework: str = ""  # of a recipe
    backend: str = ""

    @property
    def asks(self) -> str:
        source = self.question and self.question.source
        return f"the interrupt() at {source}" if source else "the interrupt()"


def remedies(cause: Cause, code: Code) -> list[str]:
    found = _remedies(cause, code)
    if code.backend == "mongodb":  # whose saver gated() refuses
        return list(dict.fromkeys(_ON_MONGODB if "gated(" in one else one for one in found))
    return found


def _remedies(cause: Cause, code: Code) -> list[str]:
    if cause in _WHATEVER_THE_CODE:
        return _WHATEVER_THE_CODE[cause]
    if cause == causes.STRANDED and code.framework in _STRANDED_IN:
        return _STRANDED_IN[code.framework]
    if cause == causes.STRANDED and not (code.over_http or code.is_a_graph):
        return [
            "Go on with a run that has stopped short, when its answer comes again or in a function "
            'recover(run). If it has to wait for an operator, have status(run) say "in_doubt".'
        ]
    if (code.over_http or not code.is_a_graph) and cause in _WITHOUT_CODE:
        return [*_approvals(code) * (cause in _CURED and not code.gated), *_WITHOUT_CODE[cause]]
    key = _STEADY_KEY if code.keyed else _KEY
    match cause:
        case causes.ABOVE_QUESTION:
            move = f"Move the call below {code.asks}: a node runs again from its top on resume."
            return [move, _as_task(code), _in_once(code)]
        case causes.LATER_QUESTION:
            why = f"The node runs again from its top for each answer to {code.asks}."
            return [f"{why} {_as_task(code)}", _in_once(code)]
        case causes.SIBLING_ASKS:
            return [
                "All the tools of one ToolNode run again when one of them is answered. Give each "
                f'call a task of its own: route to `[Send("{code.call.node.split("/")[-1]}", '
                "[call]) for call in message.tool_calls]`.",
                _in_once(code),
            ]
        case causes.NOTHING_STORED:
            return [
                "Return an update of the state from the node. It writes nothing, so LangGraph "
                "does not store that it has finished, and runs it again at the next answer.",
                _in_once(code),
            ]
        case causes.RUNS_AGAIN:
            return [_as_task(code), _in_once(code)]
        case causes.SURPLUS:
            return [_with_identity(code), "Keep in the state what is done, and look there first."]
        case causes.RACED | causes.RESENT:
            return [_behind_the_gate(code) if code.gated else _GATE, key]
        case causes.CRASHED | causes.MODEL_ERROR:
            waits = f"{_GATE} It leaves such a run in doubt, for an operator."
            return [_behind_the_gate(code) if code.gated else waits, key]
        case causes.LATER_MESSAGE:
            return ["Clear the answer from the state once its call is made.", key]
        case causes.NEW_INPUT if code.call.once:
            return [_with_identity(code), key]
        case causes.NEW_INPUT:
            refused = f"{_GATE} It refuses new input while a call is unaccounted for."
            return [_behind_the_gate(code) if code.gated else refused, key]
        case causes.CHECKPOINT:
            leave = "Name only the thread in the request: LangGraph replays from a checkpoint."
            return [leave, key] if code.gated else [_GATE, leave, key]
        case causes.RETRIED:
            return _for_a_retry(code, key)
        case causes.OTHER_REQUEST | causes.TURNED:
            return [
                *([] if code.gated else [_GATE]),
                "Answer by id, Command(resume={id: answer}), with one question to a node. "
                "--set answer_by=ticket tries that.",
            ]
        case causes.CHANGED | causes.OTHER_QUESTION:
            return [
                f"Work out what to ask in an earlier node, or in a @task. All above {code.asks} "
                "runs again on resume, and the answer goes to whatever that gives.",
                *([] if code.gated else [f"{_GATE} It asks anew if the question has changed."]),
            ]
        case causes.LOST:
            return [
                "Store what has been paid after the call, not before, and give each item its own "
                "key."
            ]
        case causes.BEFORE_ANSWER:
            move = f"Make the call only after {code.asks} has returned a yes."
            return [move, _always(code)]
        case causes.AFTER_NO if code.question and code.question.by_a_library:
            return [
                "A library asks here, and leaves the rejected call in the model's message with a "
                "reply beside it. Run only the calls that have no reply yet.",
                *([] if code.gated else [f"{_GATE} It refuses a call that was rejected."]),
            ]
        case causes.AFTER_NO:
            return [
                f"Make the call only if {code.asks} returns a yes. Compare the answer with the "
                'yes itself: to a bare `if`, "no" and {"type": "reject"} are true.',
                _always(code),
                "If the question cannot be refused, give --reject the same value as --answer.",
            ]
        case causes.RACING_NO:
            return [f"{_GATE} It accepts one answer, and refuses the other."]
    return [cause.remedy or _TIMELINE]


def _approvals(code: Code) -> list[str]:
    if code.framework:
        recipe = f"the recipe for {code.framework} in docs/recipes.md"
        return [f"Put the agent behind resumegate.Approvals, with {recipe}."]
    return [
        "In Python, answer inside `approvals.answer(...)` and call inside `once(...)`, with "
        "resumegate.Approvals. A LangGraph graph needs only `resumegate.gated(graph)`."
    ]


def _always(code: Code) -> str:
    return f"If it is meant to fire whatever the answer, say so: --always {shlex.quote(code.step)}."


def _for_a_retry(code: Code, key: str) -> list[str]:
    if code.call.http:
        return [key, "Switch off the client's own retries, and let a timeout stop the run."]
    if code.call.retried:
        return [
            f"The decorator on {code.step} retries a call that may have had its effect, and no "
            "gate sees that. Take timeouts and lost connections out of what it retries.",
            key,
        ]
    if code.call.once:
        return [
            "The call is in once() already, but is retried inside it or with idempotent=True. "
            "Put the retry around once(), without that option.",
            f"Send {_gates_key(code)} as the idempotency key, and name its argument with --key.",
        ]
    return [f"{_in_once(code)} The gate alone does not see a retry.", key]


def _behind_the_gate(code: Code) -> str:
    if not code.call.once:
        return f"The gate repeats a node that is replay_safe or is retried. {_in_once(code)}"
    return (
        "The call is in once() already, and idempotent=True lets the gate make it again. Drop "
        f"that, or send {_gates_key(code)} to a receiver that honours it and name it with --key."
    )


def _gates_key(code: Code) -> str:
    return "resumegate.current_call().key" if code.call.agent else "the key that once() passes"


def _in_once(code: Code, option: str = "") -> str:
    gate = "" if code.gated else "Put the graph behind the gate, with resumegate.gated(graph). "
    if code.call.agent:
        middleware = f'resumegate.langchain.OnceMiddleware(["{code.call.tool}"]{option})'
        return f"{gate}Add `{middleware}` to the agent's middleware."
    once = "await resumegate.aonce" if code.call.awaited else "resumegate.once"
    call = "".join(_parts(code))
    return f'{gate}Make the call as `{once}("{code.step}", lambda key: {call}{option})`.'


def _with_identity(code: Code) -> str:
    what = "ORDER is what makes two calls the same, such as an order's id. If their other "
    what += "arguments may differ, name those in gated(..., not_binding=[...])."
    if code.call.agent:
        option = f', identity={{"{code.call.tool}": lambda args: ORDER}}'
        return f"{_in_once(code, option)} {what}"
    return f"{_in_once(code, ', identity=ORDER')} {what}"


def _as_task(code: Code) -> str:
    callee, arguments = _parts(code)
    task = f"task({callee}){arguments}"
    call = f"await {task}" if code.call.awaited else f"{task}.result()"
    return f"Make the call as `{call}`, with task from langgraph.func, which stores its result."


def _parts(code: Code) -> tuple[str, str]:
    """The user's own call, as its function and its arguments in brackets."""
    try:
        call = ast.parse(code.call.call.removeprefix("await "), mode="eval").body
    except (SyntaxError, ValueError):
        call = None
    if code.call.marker or not isinstance(call, ast.Call):
        return code.step if code.step.isidentifier() else "send", "(...)"
    arguments = ", ".join(map(ast.unparse, [*call.args, *call.keywords]))
    return ast.unparse(call.func), f"({arguments})"
