"""From a check's settings to a probe for one case, refusing whatever cannot work."""

import json
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evalgate.checks import numbers, retrieval, structure, text, tools
from evalgate.checks.answer import answer
from evalgate.checks.choice import Options, choice
from evalgate.checks.findings import PaidProbe, Probe, Unusable, filled
from evalgate.checks.refusals import refusal
from evalgate.checks.rubrics import Rubric, read_rubric
from evalgate.config import checks as kinds
from evalgate.config.loading import read_text
from evalgate.config.suites import Suite
from evalgate.environments.environment import Environment
from evalgate.records.cases import Case

if TYPE_CHECKING:
    from evalgate.checks.embeddings import Embedder
    from evalgate.checks.judge import JudgeModel
    from evalgate.checks.programs import Programs


class Probes:
    """Opens the judge, the embedder and the workers only for a suite that uses them."""

    def __init__(
        self, suite: Suite, environment: Environment, labels: Options | None = None
    ) -> None:
        self._suite = suite
        self._environment = environment
        self._labels = labels
        self._opened = ExitStack()
        self._validators: dict[str, structure.Validator] = {}
        self._rubrics: dict[int, tuple[Rubric, str]] = {}

    def code(self, check: kinds.AnyCheck, case: Case) -> Probe:
        """For any check but `similarity` and `judge`."""
        match check:
            case kinds.Length():
                return text.length(check)
            case kinds.Refusal():
                return refusal(check)
            case kinds.Ceiling():
                return numbers.ceiling(check)
            case kinds.PythonCheck():
                return self._programs.function(check, case)
            case kinds.CommandCheck():
                return self._programs.command(check, case)
        return self._comparison(check, self._value(check, case), case)

    def similarity(self, check: kinds.Similarity, case: Case) -> PaidProbe:
        from evalgate.checks.similarity import similarity

        return similarity(check, self._value(check, case), self._embedder)

    def judge(self, check: kinds.Judge, case: Case) -> tuple[PaidProbe, str]:
        """With the fingerprint of the judge's model and rubric."""
        from evalgate.checks.fingerprints import judge_fingerprint

        model, folder = self._judge, self._environment.folder
        if id(check) not in self._rubrics:
            fingerprint = judge_fingerprint(self._suite, check, folder)
            self._rubrics[id(check)] = read_rubric(check, folder), fingerprint
        rubric, fingerprint = self._rubrics[id(check)]
        rubric = rubric._replace(reference=self._own(check, rubric.reference, case))
        return model.probe(check, rubric, case), fingerprint

    def close(self) -> None:
        self._opened.close()

    def _comparison(self, check: kinds.AnyCheck, value: Any, case: Case) -> Probe:
        match check:
            case kinds.Answer():
                return answer(check, value, case.input, self._labels)
            case kinds.Choice():
                return choice(value, self._own(check, check.options, case) or case.choices)
            case kinds.Contains():
                return text.contains(check, value)
            case kinds.Equals():
                return text.equals(check, value)
            case kinds.Regex():
                return text.matches_pattern(check, value)
            case kinds.Number():
                return numbers.number(check, value)
            case kinds.Json():
                written = structure.structured(value)
                # An `expected` of plain text is meant for another check.
                wanted = value if written is None and check.value is not None else written
                validator = self._validator(check)
                return structure.json_output(wanted, validator, whole=check.whole)
            case kinds.ToolCalled():
                arguments = self._own(check, check.arguments, case)
                filled_in = check.model_copy(update={"arguments": arguments})
                return tools.tool_call(filled_in, value)
            case kinds.TokenF1():
                return retrieval.token_f1(check, value)
            case kinds.ContextRecall():
                return retrieval.context_recall(check, value)
        raise TypeError(f"`{check.type}` compares with no value")

    def _own(self, check: kinds.AnyCheck, value: Any, case: Case) -> Any:
        """A suite's values are templates. A case's are case text, which stays as written."""
        if value is None or any(check is own for own in case.checks):
            return value
        return filled(value, case)

    def _value(self, check: Any, case: Case) -> Any:
        return case.expected if check.value is None else self._own(check, check.value, case)

    def _validator(self, check: kinds.Json) -> structure.Validator | None:
        if check.schema_file is None and check.json_schema is None:
            return None
        key = check.schema_file or json.dumps(check.json_schema, default=str)
        if key not in self._validators:
            source = read_text(self._environment.folder, key) if check.schema_file else key
            try:
                schema = json.loads(source)
            except ValueError as error:
                raise Unusable(f"{key} is not JSON: {error}. Fix it.") from None
            self._validators[key] = structure.compile_schema(schema)
        return self._validators[key]

    @cached_property
    def _programs(self) -> "Programs":
        from evalgate.checks.programs import Programs

        return self._opened.enter_context(closing(Programs(self._suite, self._environment)))

    @cached_property
    def _judge(self) -> "JudgeModel":
        from evalgate.checks.judge import JudgeModel

        if self._suite.judge is None:
            raise Unusable("the suite has no judge. Add `[suites.NAME.judge]` with a model.")
        model = JudgeModel(self._suite.judge, self._environment)
        return self._opened.enter_context(closing(model))

    @cached_property
    def _embedder(self) -> "Embedder":
        from evalgate.checks.embeddings import open_embedder

        if self._suite.embeddings is None:
            raise Unusable(
                "the suite has no embeddings model. Add `[suites.NAME.embeddings]` with "
                '`type = "openai"` or `"local"`, and a `model`.'
            )
        embedder = open_embedder(self._suite.embeddings, self._environment)
        return self._opened.enter_context(closing(embedder))
