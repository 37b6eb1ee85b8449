"""Records that another tool shapes in its own way, as rows with evalgate's field names.

What cannot be converted is kept under a name that says what it is, since an expectation that no
check reads is refused later.
"""

from typing import Any

from evalgate.datasets import names
from evalgate.datasets.documents import Doubt, Malformed, Row, as_list
from evalgate.templates import as_text

_NOT_USED = "of an ADK case, evalgate does not use {value}."
_READ = (
    *("user_content", "final_response", "intermediate_data", "rubrics"),
    *("invocation_id", "creation_timestamp", "app_details"),
)
_MEETS_THE_STATEMENT = (
    "The reference describes what an agent should have done. Did it, going by its output, its "
    "tool calls and the files that it changed? FAIL if it only claims to have."
)


def converted(row: Row) -> Row:
    if ("eval_id" in row.values or "evalId" in row.values) and _is_adk(_plain(row.values)):
        return _from_adk(row)
    skill = _plain(row.shared).get("skill_name") if row.shared else None
    if names.is_blank(skill) or "prompt" not in row.values:
        return row
    return _from_skill_evals(row, as_text(skill).strip())


def _from_adk(row: Row) -> Row:
    """Convert one of the `eval_cases` in an eval set of Google's ADK."""
    case = _plain(row.values)
    if not isinstance(case.get("conversation"), list):
        raise Malformed(
            row.line, "this ADK case has no `conversation`, and evalgate does not simulate users."
        )
    invocations = [_plain(each) for each in case.pop("conversation")]
    said = (part for each in invocations for part in _parts(each.get("user_content")))
    if lost := [key for part in said for key in part if part[key] and key != "text"]:
        raise Malformed(
            row.line,
            f"only the user's `text` is sent from an ADK case, and this one has `{lost[0]:.40}`. "
            "Remove that part, or write the case in another file, with an `image`.",
        )
    if rubrics := [rubric for each in invocations for rubric in _listed(each.get("rubrics"))]:
        case["rubrics"] = [*_listed(case.get("rubrics")), *rubrics]
    unused = {key for each in invocations for key in each if each[key] and key not in _READ}
    if _plain(case.get("session_input")).get("state"):
        unused.add("session_input.state")
    case.pop("creation_timestamp", None)
    turns = [_turn(each) for each in invocations]
    values = {"id": case.pop("eval_id"), **case}
    values |= turns[0] if len(turns) == 1 else {"turns": turns}
    listed = ", ".join(f"`{key:.40}`" for key in sorted(unused))
    doubts = [Doubt(row.line, _NOT_USED, listed)] if unused else []
    return Row(row.line, values, row.shared, doubts, converted_from="ADK")


def _from_skill_evals(row: Row, skill: str) -> Row:
    """Convert an item of a skill's `evals.json`, whose expectations are all prose for a judge."""
    values = dict(row.values)
    judged = [
        {"type": "judge", "rubric": _MEETS_THE_STATEMENT, "value": statement}
        for key in ("expected_output", "expectations", "assertions")
        for statement in as_list(values.pop(key, None) or [])
        if not names.is_blank(statement)
    ]
    values["checks"] = [*as_list(values.get("checks") or []), *judged]
    values["tags"] = [skill, *as_list(values.get("tags") or [])]
    # Every skill numbers its own from 1.
    if not names.is_blank(values.get("id")):
        values["id"] = f"{skill}-{str(values['id']).strip()}"
    return Row(row.line, values, row.shared, converted_from="evals.json")


def _is_adk(case: dict[str, Any]) -> bool:
    has_content = any("user_content" in _plain(each) for each in _listed(case.get("conversation")))
    is_our_own = any(name in case for name in (*names.INPUT, "turns"))
    return (has_content or "conversation_scenario" in case) and not is_our_own


def _turn(invocation: dict[str, Any]) -> dict[str, Any]:
    turn: dict[str, Any] = {"input": _text(invocation.get("user_content"))}
    turn["expected"] = _text(invocation.get("final_response"))
    steps = _plain(invocation.get("intermediate_data"))
    if "tool_uses" in steps:
        turn["expected_tool_use"] = steps["tool_uses"]
    elif "invocation_events" in steps:
        contents = [_plain(event).get("content") for event in _listed(steps["invocation_events"])]
        calls = [part.get("function_call") for content in contents for part in _parts(content)]
        turn["expected_tool_use"] = [call for call in calls if call]
    return turn


def _text(content: Any) -> str | None:
    said = (part for part in _parts(content) if part.get("text") and not part.get("thought"))
    return "\n".join(str(part["text"]) for part in said) or None


def _parts(content: Any) -> list[dict[str, Any]]:
    return [_plain(part) for part in _listed(_plain(content).get("parts"))]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _plain(value: Any) -> dict[str, Any]:
    """Spell an object's keys in one way, as ADK writes them in snake case or in camel case."""
    return {names.plain(key): value[key] for key in value} if isinstance(value, dict) else {}
