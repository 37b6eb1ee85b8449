"""An application that returns what a real SDK gave it. Its input says which call to make."""

import os

import anthropic
import openai
from google import genai

ORIGIN, KEY = os.environ["MODEL_ORIGIN"], "a-key-for-tests"
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Tea?"}]}
OPENAI = openai.OpenAI(base_url=ORIGIN, api_key=KEY)
ANTHROPIC = anthropic.Anthropic(base_url=ORIGIN, api_key=KEY)
GEMINI = genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": ORIGIN})


def chat(**options):
    return OPENAI.chat.completions.create(**CHAT, **options)


async def async_chat_stream():
    client = openai.AsyncOpenAI(base_url=ORIGIN, api_key=KEY)
    return await client.chat.completions.create(**CHAT, stream=True)


def respond(**options):
    return OPENAI.responses.create(model="m", input="Tea?", **options)


def claude(**options):
    return ANTHROPIC.messages.create(**CHAT, max_tokens=50, **options)


def claude_helper():
    with ANTHROPIC.messages.stream(**CHAT, max_tokens=50) as stream:
        yield from stream


def gemini():
    return GEMINI.models.generate_content(model="m", contents="Tea?")


def gemini_stream():
    return GEMINI.models.generate_content_stream(model="m", contents="Tea?")


def answer(source):
    return eval(source)
