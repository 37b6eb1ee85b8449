"""The benchmark's job in pydantic-evals. Arguments: base URL, dataset."""

import json
import sys
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains

client = AsyncOpenAI(base_url=sys.argv[1], api_key="unused")


async def answer(question):
    messages = [{"role": "user", "content": question}]
    reply = await client.chat.completions.create(model="m", messages=messages)
    return reply.choices[0].message.content


rows = map(json.loads, Path(sys.argv[2]).read_text().splitlines())
cases = [
    Case(name=row["id"], inputs=row["input"], evaluators=[Contains(row["expected"])])
    for row in rows
]
report = Dataset(name="job", cases=cases).evaluate_sync(
    answer, max_concurrency=32, repeat=5, progress=False
)
assert len(report.cases) == 5 * len(cases)
assert all(case.assertions["Contains"].value for case in report.cases)
