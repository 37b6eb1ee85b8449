import json
import os
from pathlib import Path
from urllib.request import Request, urlopen


def answer(question):
    passage = Path(__file__).with_name("passage.md").read_text()
    messages = [{"role": "system", "content": passage}, {"role": "user", "content": question}]
    request = Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "scripted", "messages": messages}).encode(),
        {"Content-Type": "application/json", "User-Agent": "shop"},
    )
    with urlopen(request) as reply:
        output = json.load(reply)["choices"][0]["message"]["content"]
    search = {"name": "search", "arguments": {"query": question}}
    return {"output": output, "context": [passage], "tool_calls": [search]}
