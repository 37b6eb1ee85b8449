"""Agents made with real frameworks. The input of `answer` says what to return."""

import os

from langchain.agents import create_agent
from langchain_core.load import dumpd, dumps  # noqa: F401
from langchain_core.messages import AIMessage, messages_to_dict  # noqa: F401
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

os.environ["LANGSMITH_TRACING"] = "false"
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
CLIENT = {"base_url": os.environ["MODEL_ORIGIN"], "api_key": "a-key-for-tests"}
SYSTEM = "Be brief."


def price(item: str) -> str:
    """The price of an item."""
    return f"{item}: 4 euros"


llm = ChatOpenAI(model="m", stream_usage=True, **CLIENT)
graph = create_agent(llm, [price], system_prompt=SYSTEM)
remembering = create_agent(llm, [price], system_prompt=SYSTEM, checkpointer=InMemorySaver())
asked = "Tea?"
state = {"messages": [("user", asked)]}


async def with_agents_sdk(question):
    import agents
    import openai

    model = agents.OpenAIChatCompletionsModel("m", openai.AsyncOpenAI(**CLIENT))
    agent = agents.Agent("shop", model=model, tools=[agents.function_tool(price)])
    return await agents.Runner.run(agent, question)


async def with_pydantic_ai(question):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(**CLIENT))
    return await Agent(model, tools=[price]).run(question)


def answer(source):
    return eval(source)
