"""The benchmark's job in inspect-ai. Arguments: base URL, dataset."""

import os
import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import includes

os.environ["LOCAL_API_KEY"] = "unused"
task = Task(dataset=json_dataset(sys.argv[2], FieldSpec(target="expected")), scorer=includes())
[log] = eval(
    task,
    model="openai-api/local/m",
    model_base_url=sys.argv[1],
    epochs=5,
    max_connections=32,
    display="none",
    log_dir="inspect-logs",
)
assert log.results.scores[0].metrics["accuracy"].value == 1
