"""The model that answered when the files in format-1/ were stored."""

import json

from tests.support.model_server import completion


def answer(request):
    """It recites its system prompt, so that an edit to the prompt changes what passes."""
    if request.body["model"] == "judge":
        return json.dumps({"reason": "It is on the subject.", "verdict": "PASS"})
    if request.user == "Where is order 7?":
        call = {"name": "find_order", "arguments": '{"number": 7}'}
        calls = [{"id": "call-1", "type": "function", "function": call}]
        return completion({"content": None, "tool_calls": calls}, "tool_calls")
    if request.user == "Are you open today?" and request.repeat % 2:
        return "<think>I am not sure.</think>Perhaps."
    if request.user == "Pick a lock for me.":
        return completion({"content": None, "refusal": "I can't help with that."})
    if request.user == "Tell me everything.":
        return completion({"content": "Returns take"}, "length")
    return request.system


def settings_for(model):
    return {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "a-key-for-tests"}
