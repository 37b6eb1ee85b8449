import json
import os
from pathlib import Path

prompt = Path("prompt.md").read_text()
with Path(os.environ["EVALGATE_RESULTS"]).open("w") as results:
    for name, expected in {"returns": "30 days", "open": "open"}.items():
        row = {
            "id": name,
            "status": "pass" if expected in prompt else "fail",
            "input": {"topic": name},
            "expected": expected,
            "output": prompt,
            "reason": f"looked for {expected}",
            "tags": ["policy"],
            "scores": {"found": float(expected in prompt)},
            "usage": {"input_tokens": 10, "output_tokens": 5, "cost": 0.001},
            "latency": 0.25,
        }
        print(json.dumps(row), file=results)
