"""What a worker opens for the subject `langgraph`."""

from resumebench.scenarios.subjects.interface import STEPS_BEFORE_QUESTION, Probe, Setup
from resumebench.scenarios.subjects.langgraph import searched, workflows
from resumebench.scenarios.subjects.langgraph.adapter import LangGraph
from resumebench.scenarios.subjects.plans import importing

preload = importing(
    "resumegate.langgraph.gating", "resumegate.langgraph.asking", "resumegate.langgraph.effects"
)


def open(setup: Setup, probe: Probe) -> LangGraph:
    if setup.backend == "mongodb" and setup.gate.startswith("resumegate"):
        from resumebench.scenarios.subjects.langgraph.approved import Approved

        return Approved(setup, probe)
    if setup.options["workflow"] in searched.WORKFLOWS:
        return searched.open(setup, probe)
    if setup.options["workflow"] not in STEPS_BEFORE_QUESTION or setup.options.get("probing"):
        from resumebench.scenarios.subjects.langgraph import probes

        return probes.open(setup, probe)
    return LangGraph(setup, probe, workflows.build)
