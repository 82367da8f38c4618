import threading
from contextlib import nullcontext, suppress

import shop
from langchain_core.messages import AIMessage
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send
from manual import Recipe
from shop import BY_ORDER, MCP_BANK, Stage, raises, refund, wait

from resumegate import AlreadyAnswered, NotPermitted
from resumegate.adapters import langgraph_server
from resumegate.adapters.langgraph_server import Stopped, aask, ask


def line(*nodes, saver=None):
    named = [(f"node{at}", node) for at, node in enumerate(nodes)]
    return StateGraph(dict).add_sequence(named).add_edge(START, "node0").compile(saver)


class Shop(shop.Shop):
    """It plays the server, which supplies the checkpointer and knows nothing of the gate."""

    adapter = langgraph_server
    has_blocks = False
    is_async = False

    def __init__(self, *stages, **options):
        super().__init__(*stages, **options)
        self.stored = InMemorySaver()

    def node(self, stage):
        def node(state):
            if stage.asks:
                terms = {} if stage.named is None else {"permits": self.permits(stage)}
                ask(self.approvals, "May I?", **terms)
            self.act(stage)
            self.before_a_save()
            return {}

        return node

    def refund_over_mcp(self):
        client = MultiServerMCPClient({"bank": {"transport": "stdio", **MCP_BANK}})
        [tool] = wait(client.get_tools())

        def refund(order):
            return wait(tool.ainvoke({"order": order}))

        return refund

    def graph(self):
        return line(*map(self.node, self.stages), saver=self.stored)

    def send(self, run, request):
        graph = self.graph()
        try:
            wait((graph.ainvoke if self.is_async else graph.invoke)(request, {"thread_id": run}))
        except Stopped as stopped:
            raise stopped.__cause__ from None
        return next(iter(self.waiting(run)), None)

    def start(self, run):
        self.send(run, {})

    def answer(self, run, question, said):
        return self.send(run, Command(resume={question: said}))

    def go_on(self, run="run"):
        """LangGraph does not store an answer whose node the gate has stopped."""
        if self.send(run, None) and not self.approvals.pending():
            self.say(True, run)

    def waiting(self, run):
        state = self.graph().get_state({"configurable": {"thread_id": run}})
        return [each.id for task in state.tasks if task.result is None for each in task.interrupts]


def with_graph(build, *stages, **options):
    shop = Shop(*stages, **options)
    shop.graph = lambda: build(shop).copy({"checkpointer": shop.stored})
    return shop


def paying_for_a_yes(shop, call=None):
    def pay(state):
        if ask(shop.approvals, "May I?"):
            shop.act(Stage([call or refund()]))
        return state

    return pay


def test_the_recipe():
    recipe = Recipe()
    graph = recipe.names["graph"].copy({"checkpointer": InMemorySaver()})

    def send(thread, request):
        return graph.invoke(request, {"thread_id": thread})

    for thread in ("no", "yes", "lost"):
        send(thread, {"order": "A-1"})
    send("no", Command(resume=False)), send("yes", Command(resume=True))
    recipe.lost_replies.append(TimeoutError("no reply"))
    for request in (Command(resume=True), None):
        with raises(Stopped, "InDoubt"):
            send("lost", request)
    recipe.approvals.resolve("lost", recipe.keys[-1], None)
    assert "__interrupt__" not in send("lost", None)
    assert (len(recipe.keys), recipe.approvals.stalled()) == (2, {})


def test_racers_on_branches_of_their_own_meet_at_the_gate():
    for nested in (False, True):
        shop = Shop(Stage([refund()], named=[refund()]))
        node = shop.node(shop.stages[0])
        node = line(node) if nested else node

        def parked(thread, node=node):
            graph, config = line(node, saver=InMemorySaver()), {"thread_id": thread}
            graph.invoke({}, config)
            return lambda said: graph.invoke(Command(resume=said), config)

        racers = [threading.Thread(target=parked("a"), args=[True]) for _ in range(4)]
        assert len(shop.approvals.pending()) == 1
        for method in ("start", "join"):
            for racer in racers:
                getattr(racer, method)()
        no, yes = parked("b"), parked("b")
        with suppress(Stopped):
            no("no")
        with raises(Stopped, AlreadyAnswered.__name__):
            yes(True)
        assert (shop.made, shop.told) == ([250], ["refunded"] * 4)


def test_the_same_question_in_other_places_has_other_answers():
    def in_two_nodes(shop):
        inner = line(paying_for_a_yes(shop))
        return line(inner, inner)

    def in_a_loop(shop):
        builder = StateGraph(dict).add_node("review", line(line(paying_for_a_yes(shop))))
        builder.add_conditional_edges("review", lambda _: END if shop.made else "review")
        return builder.add_edge(START, "review").compile()

    def in_two_calls_of_one_node(shop):
        inner = line(paying_for_a_yes(shop))
        return line(lambda state: inner.invoke(inner.invoke(state)))

    def twice_in_one_node(shop):
        pay = paying_for_a_yes(shop)
        return line(lambda state: pay(pay(state)))

    for build in (in_two_nodes, in_a_loop, in_two_calls_of_one_node, twice_in_one_node):
        shop = with_graph(build)
        shop.send("run", {"order": "A"})
        shop.say(False), shop.say(True)
        assert (shop.made, shop.approvals.pending()) == ([250], []), build


def test_a_later_run_of_a_subgraph_asks_anew():
    shop = with_graph(lambda shop: line(line(paying_for_a_yes(shop))))
    for said in (False, True):
        shop.ask(), shop.say(said)
    assert shop.made == [250]


def test_parallel_sends_that_ask_in_the_same_words():
    def build(shop):
        def pay(cents):
            paying_for_a_yes(shop, refund(cents, str(cents)))({})

        builder = StateGraph(dict).add_node(pay)
        return builder.add_conditional_edges(START, lambda _: [Send("pay", 1), Send("pay", 2)])

    shop = with_graph(lambda shop: build(shop).compile(), **BY_ORDER)
    shop.ask()
    first, second = shop.waiting("run")
    shop.answer("run", first, False), shop.answer("run", second, True)
    assert shop.made == [2]


def test_a_question_that_has_changed_is_asked_anew():
    amounts = [250]

    async def pay(state):
        if await aask(shop.approvals, f"Refund {amounts[-1]}?"):
            shop.act(Stage([refund(amounts[-1])]))

    shop = with_graph(lambda _: line(pay))
    shop.is_async = True
    shop.ask()
    amounts.append(9000)
    assert shop.say(True) and shop.made == []
    assert (shop.say(True), shop.made) == (None, [9000])


def test_a_call_must_agree_with_the_fields_that_were_shown():
    def pay(state):
        if ask(shop.approvals, {"cents": 250}):
            shop.act(Stage([refund(9000)]))

    shop = with_graph(lambda _: line(pay))
    shop.ask()
    with raises(NotPermitted):
        shop.say(True)
    assert shop.made == []


def test_a_later_node_may_make_only_a_call_that_was_named():
    for named in ([refund()], None):
        shop = Shop(Stage([], named), Stage([refund()], asks=False))
        shop.ask()
        with nullcontext() if named else raises(NotPermitted):
            shop.say(True)
        assert (shop.made, shop.approvals.stalled()) == ([250] if named else [], {})


def test_is_yes_reads_an_answer_of_the_applications_own():
    def pay(state):
        ask(shop.approvals, "May I?", is_yes=lambda answer: answer["action"] == "accept")
        shop.act(Stage([refund()]))

    shop = with_graph(lambda _: line(pay))
    shop.ask("a"), shop.ask("b")
    shop.say({"action": "accept"}, "a")
    with raises(NotPermitted):
        shop.say({"action": "ignore"}, "b")
    assert shop.made == [250]


def test_a_tool_node_does_not_make_text_of_a_doubt():
    shop = Shop(needs_approval=False)
    tools = ToolNode([shop.functions["refund"]], handle_tool_errors=True)
    agent = StateGraph(MessagesState).add_node("tools", tools).add_edge(START, "tools").compile()
    proposal = AIMessage("", tool_calls=[{"name": "refund", "args": refund()[1], "id": "1"}])
    shop.errors.append(TimeoutError("no reply"))
    with raises(Stopped):
        agent.invoke({"messages": [proposal]}, {"thread_id": "run"})
    assert list(shop.approvals.stalled()) == ["run"]
