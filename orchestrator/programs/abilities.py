"""What a program can do or have done to it. Kinds, faults and probes name those that they need."""

from collections.abc import Iterable

from resumebench.hosts.backends import BACKENDS, backend_named
from resumebench.orchestrator.lab import Arm

# Each with what is said of a program that lacks it. A backend's abilities count as the program's.
ABILITIES = {
    "workflows": "it is for the bundled workflows",
    "description": "it is for a program of your own",
    "workers": "it needs a program that runs in resumebench's own workers",
    "replicas": "it needs replicas of a service that were started for the run",
    "kills": "replicas that were already running are left alone",
    "takeovers": "it needs two replicas that were started for the run",
    "own stores": "the program chooses for itself where its store is",
    "receiver": "no effect goes to the receiver",
    "langgraph": "it needs LangGraph",
    "cancels": "a request that is under way cannot be cancelled",
    "editions": "only LangGraph's bundled graph has changed editions",
    "recoveries": "the program has no call that goes on with a run",
    "named runs": "nothing in a start names its run",
    "answers": "nothing in a request carries its answer",
    "shown": "what a question shows cannot be seen",
    "shown fields": "what a question shows cannot be seen",
    "missing answers": "a request cannot be sent without its answer",
    "messages": "the program has no call that takes a later message",
    "model": "the program has no scripted model",
    "confirmations": "it is for a server of MCP or A2A",
    "only replies": "it is for a protocol that has no way to read a run",
    "folder": "the program keeps nothing in {folder}",
}
# Those of any program that runs in our workers.
OF_WORKERS = frozenset(
    {"workers", "kills", "takeovers", "own stores", "recoveries", "named runs", "answers"}
)


def lack(arm: Arm, needs: Iterable[str]) -> str:
    """Why the arm cannot do what needs these, or "" if it can."""
    for need in (need for need in needs if need not in arm.abilities):
        if need in ABILITIES or need in backend_named(arm.backend).abilities:
            return ABILITIES.get(need, ABILITIES["own stores"])
        backends = [name for name, backend in BACKENDS.items() if need in backend.abilities]
        return f"it needs the backend {' or '.join(backends)}"
    return ""
