"""The subjects that can be named, and what each needs installed. It imports no framework."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# Set in every worker, whichever subject it holds. None unsets a name.
NO_TELEMETRY: Mapping[str, str | None] = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "LANGCHAIN_TRACING": None,
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
}


@dataclass(frozen=True)
class Entry:
    about: str
    module: str
    package: str = ""  # the distribution that `NAME==VERSION` pins
    companions: tuple[str, ...] = ()
    paper_pins: Mapping[str, str] = field(default_factory=dict)
    backends: tuple[str, ...] = ("sqlite", "postgres")  # the first is the default
    drivers: Mapping[str, tuple[str, ...]] = field(
        default_factory=dict
    )  # by backend, if it is rare
    any_store: bool = False  # it names no stores, and says when opened if it cannot use one
    hooks: tuple[str, ...] = ()  # at which a gate can bind inside the framework
    # If it names its workflows: the steps of each, with "?" after one that waits for an answer.
    workflows: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # "{scratch}" stands for a folder of the host that is removed when the run ends.
    env: Mapping[str, str | None] = field(default_factory=dict)
    question_ids: bool = True  # whether an answer can name its question
    chat: str = ""  # the module with the chat that kind `growth` runs, if one is written
    last_python_minor: int | None = None  # 13 if it does not run on Python 3.14


_OURS = ("resumegate",)
_MONGODB = ("langgraph-checkpoint-mongodb==0.5.1", "langgraph-store-mongodb==0.4.0")
_CREWAI_ENV: Mapping[str, str | None] = {
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",  # or its first run asks whether to upload a trace
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_STORAGE_DIR": "{scratch}/crewai",
    "HOME": "{scratch}",
    "XDG_CACHE_HOME": None,
    "XDG_CONFIG_HOME": None,
    "XDG_DATA_HOME": None,
    "PYTHON_DOTENV_DISABLED": "1",
    "REDIS_URL": None,  # or it would take its locks there
}
_DBOS_ENV = dict.fromkeys(("DBOS__CLOUD", "DBOS__APPVERSION", "DBOS__VMID", "DBOS__APPID"))

# No cloud SDK may look for credentials, in the user's files or at a metadata address.
_AGENT_ENV: Mapping[str, str | None] = {
    "AGENT_FRAMEWORK_FEATURE_MASK_DISABLED": "true",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "AWS_ACCESS_KEY_ID": "unused",
    "AWS_CONFIG_FILE": "{scratch}/absent",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_PROFILE": None,
    "AWS_SECRET_ACCESS_KEY": "unused",
    "AWS_SESSION_TOKEN": None,
    "AWS_SHARED_CREDENTIALS_FILE": "{scratch}/absent",
    "CLOUDSDK_CONFIG": "{scratch}/absent",
    "ENABLE_INSTRUMENTATION": "false",  # Microsoft Agent Framework's
    "GOOGLE_API_KEY": "unused",
    "GOOGLE_APPLICATION_CREDENTIALS": None,
    "GOOGLE_CLOUD_AGENT_ENGINE_ID": None,
    "GOOGLE_GENAI_USE_ENTERPRISE": "false",
    "GOOGLE_GENAI_USE_VERTEXAI": None,
    "NO_GCE_CHECK": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "OPENAI_API_KEY": "unused",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def _agent(about: str, module: str, pin: str, backends: tuple[str, ...], *more: str) -> Entry:
    """None of these is in the paper, so each is pinned as last tested."""
    package, _, version = pin.partition("==")
    module = f"resumebench.scenarios.subjects.agents.{module}"
    pins = {package: version}
    return Entry(about, module, package, more, pins, backends, hooks=_OURS, env=_AGENT_ENV)


SUBJECTS: Mapping[str, Entry] = {
    "langgraph": Entry(
        about="LangGraph on its SQLite, Postgres and MongoDB savers",
        module="resumebench.scenarios.subjects.langgraph.subject",
        chat="resumebench.scenarios.subjects.langgraph.chat",
        package="langgraph",
        companions=(
            "langgraph-checkpoint",
            "langgraph-checkpoint-sqlite",
            "langgraph-checkpoint-postgres",
            "psycopg[binary,pool]",
        ),
        paper_pins={
            "langgraph": "1.2.9",
            "langgraph-checkpoint": "4.1.1",
            "langgraph-checkpoint-sqlite": "3.1.0",
            "langgraph-checkpoint-postgres": "3.1.0",
            "psycopg": "3.3.4",
        },
        backends=("sqlite", "postgres", "mongodb"),
        drivers={"mongodb": _MONGODB},
        hooks=(*_OURS, "plain", "saver"),
    ),
    "langchain": Entry(
        about="LangChain's create_agent with HumanInTheLoopMiddleware",
        module="resumebench.scenarios.subjects.langchain.subject",
        package="langchain",
        companions=(
            "langgraph",
            "langgraph-checkpoint-sqlite",
            "langgraph-checkpoint-postgres",
            "psycopg[binary,pool]",
        ),
        paper_pins={  # not in the paper: as last tested
            "langchain": "1.3.14",
            "langgraph": "1.2.9",
            "langgraph-checkpoint-sqlite": "3.1.0",
            "langgraph-checkpoint-postgres": "3.1.0",
            "psycopg": "3.3.4",
        },
        hooks=_OURS,
    ),
    "crewai": Entry(
        about="CrewAI Flows with @persist",
        module="resumebench.scenarios.subjects.crewai.persist",
        package="crewai",
        paper_pins={"crewai": "1.15.2"},
        backends=("sqlite",),
        env=_CREWAI_ENV,
        last_python_minor=13,
        hooks=_OURS,
        question_ids=False,
    ),
    "crewai-checkpoint": Entry(
        about="CrewAI Flows with CheckpointConfig",
        module="resumebench.scenarios.subjects.crewai.checkpoint",
        package="crewai",
        paper_pins={"crewai": "1.15.2"},
        backends=("files",),
        env=_CREWAI_ENV,
        last_python_minor=13,
        hooks=_OURS,
        question_ids=False,
    ),
    "llamaindex": Entry(
        about="LlamaIndex Workflows, with a snapshot after each step",
        module="resumebench.scenarios.subjects.llamaindex.subject",
        package="llama-index-workflows",
        paper_pins={"llama-index-workflows": "2.22.2"},
        backends=("files",),
        hooks=_OURS,
        question_ids=False,
    ),
    "pydantic-graph": Entry(
        about="pydantic-graph 1.x with FileStatePersistence",
        module="resumebench.scenarios.subjects.pydantic_graph.subject",
        package="pydantic-graph",
        paper_pins={"pydantic-graph": "1.107.1"},
        backends=("files",),
        question_ids=False,
    ),
    "autogen": Entry(
        about="AutoGen AgentChat with a scripted model, saved after each turn",
        module="resumebench.scenarios.subjects.autogen.subject",
        package="autogen-agentchat",
        paper_pins={"autogen-agentchat": "0.7.5"},
        backends=("files",),
        hooks=_OURS,
        question_ids=False,
    ),
    "pydantic-ai": _agent(
        "Pydantic AI with a ConversationStore",
        "pydantic_ai",
        "pydantic-ai-slim==2.82.0",
        ("sqlite",),
    ),
    "openai-agents": _agent(
        "The OpenAI Agents SDK with a stored RunState and a SQLiteSession",
        "openai_agents",
        "openai-agents==0.28.0",
        ("files",),
    ),
    "adk": _agent(
        "Google's ADK, resumable, on SqliteSessionService", "adk", "google-adk==2.17.1", ("sqlite",)
    ),
    "strands": _agent(
        "Strands Agents with SnapshotSessionManager",
        "strands",
        "strands-agents==1.70.0",
        ("files",),
    ),
    "agno": _agent(
        "Agno on its own SQLite and Postgres databases",
        "agno",
        "agno==3.1.10",
        ("sqlite", "postgres"),
        "sqlalchemy[asyncio]",
        "aiosqlite",
        "psycopg[binary,pool]",
    ),
    "agent-framework": _agent(
        "Microsoft Agent Framework: an agent in a workflow, with FileCheckpointStorage",
        "agent_framework",
        "agent-framework-core==1.26.0",
        ("files",),
    ),
    "claude-agent-sdk": Entry(
        about="The Claude Agent SDK with a SessionStore, and a hook that defers the tool",
        module="resumebench.scenarios.subjects.agents.claude.subject",
        package="claude-agent-sdk",
        paper_pins={"claude-agent-sdk": "0.2.205"},  # not in the paper: as last tested
        backends=("sqlite",),
        hooks=_OURS,
        env={"TMPDIR": "{scratch}"},  # a killed worker leaves its copy of the session there
    ),
    "mcp": Entry(
        about="An MCP server whose tool asks for a confirmation, with a replica in each worker",
        module="resumebench.scenarios.subjects.protocols.mcp",
        package="mcp",
        paper_pins={"mcp": "2.4.1"},  # not in the paper: as last tested
        backends=("files",),
        hooks=_OURS,
    ),
    "a2a": Entry(
        about="An A2A executor on the versioned task store, with a replica in each worker",
        module="resumebench.scenarios.subjects.protocols.a2a",
        package="a2a-sdk",
        companions=("sqlalchemy[asyncio]", "aiosqlite", "psycopg[binary,pool]"),
        paper_pins={"a2a-sdk": "1.4.1"},  # not in the paper: as last tested
        hooks=_OURS,
        env={"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"},
        question_ids=False,
    ),
    "careless": Entry(
        about="A small agent of our own that makes the mistakes of real frameworks, for the search",
        module="resumebench.scenarios.subjects.careless.subject",
        companions=("pydantic", "psycopg[binary,pool]"),
        hooks=_OURS,
    ),
    "dbos": Entry(
        about="DBOS, a control",
        module="resumebench.scenarios.subjects.dbos.subject",
        package="dbos",
        paper_pins={"dbos": "2.27.0"},
        env=_DBOS_ENV,
    ),
    "dbos-queued": Entry(
        about="DBOS, with each run sent through a queue",
        module="resumebench.scenarios.subjects.dbos.queued",
        package="dbos",
        paper_pins={"dbos": "2.27.0"},
        env=_DBOS_ENV,
    ),
    "temporal": Entry(
        about="Temporal on a development server, a control",
        module="resumebench.scenarios.subjects.temporal.subject",
        package="temporalio",
        paper_pins={"temporalio": "1.38.0"},  # not in the paper: as last tested
        backends=("temporal",),
    ),
}
