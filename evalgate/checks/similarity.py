"""The `similarity` check, with embeddings from an OpenAI-compatible endpoint or a local model."""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evalgate.calls.caller import Caller
from evalgate.calls.credentials import model_address
from evalgate.calls.prices import pricing_of
from evalgate.calls.transport import JsonEndpoint
from evalgate.checks.probes import Context, Probe, Resources, Ruling, Unusable, quote, scored
from evalgate.config.checks import Similarity
from evalgate.config.targets import Embeddings
from evalgate.errors import InconclusiveError, TransientFault, TrialFault, UsageError
from evalgate.records.trials import Reply, Usage
from evalgate.redaction import excerpt

# Gives a vector for each text.
Embedder = Callable[[Sequence[str], Caller], list[list[float]]]
_MAX_TOKENS = 512


def similarity(check: Similarity, context: Context) -> Probe:
    shared = context.shared
    if (settings := shared.suite.embeddings) is None:
        raise Unusable(
            "the suite has no embeddings model. Add `[suites.NAME.embeddings]` with "
            '`type = "openai"` or `"local"`, and a `model`.'
        )
    embed = shared.once(_local if settings.type == "local" else _remote, shared, settings)
    references = context.texts
    if not all(reference.strip() for reference in references):
        raise Unusable("its value is empty. Give it the text that the output should resemble.")

    def probe(reply: Reply, call: Caller) -> Ruling:
        if not reply.output.strip():
            return Ruling(False, "the output is empty", 0.0)
        output, *others = embed([reply.output, *references], call)
        score, closest = max(zip((_cosine(output, v) for v in others), references, strict=True))
        return scored(f"similarity to {quote(closest)} is", score, check.threshold)

    return probe


def _cosine(first: Sequence[float], second: Sequence[float]) -> float:
    size = math.hypot(*first) * math.hypot(*second)
    if len(first) != len(second) or not 0 < size < math.inf:
        raise TrialFault("the embeddings are empty or of unequal length. Check the model.")
    return round(math.fsum(a * b for a, b in zip(first, second, strict=True)) / size, 6)


class _Embedded(NamedTuple):
    vectors: list[list[float]]
    usage: Usage


def _remote(resources: Resources, settings: Embeddings) -> Embedder:
    variables = resources.environment.own_variables
    endpoint = JsonEndpoint(*model_address(settings, "/embeddings", variables))
    resources.opened.callback(endpoint.close)
    pricing = pricing_of(settings, variables)

    def attempt(texts: Sequence[str], seconds: float) -> _Embedded:
        body = endpoint.send({"model": settings.model, "input": texts}, seconds)
        try:
            rows = {row.get("index", at): row["embedding"] for at, row in enumerate(body["data"])}
            vectors = [[float(part) for part in rows[at]] for at in range(len(texts))]
            usage = pricing.reported({"completion_tokens": 0} | (body.get("usage") or {}))
        except (LookupError, TypeError, AttributeError, ValueError):
            raise TransientFault(
                f"The reply from {endpoint.origin} holds no embeddings. Check `base_url`."
            ) from None
        return _Embedded(vectors, usage)

    return lambda texts, call: call("embeddings", partial(attempt, texts)).vectors


def _local(resources: Resources, settings: Embeddings) -> Embedder:
    """Load a sentence-transformers model exported to ONNX, whose token vectors are averaged."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import huggingface_hub  # noqa: F401
        import numpy
        import onnxruntime
        from tokenizers import Tokenizer, Truncation
    except ImportError as error:
        raise UsageError(
            f"Local embeddings need an extra ({error.name} is missing or too old). "
            "In a checkout of evalgate, run: pip install '.[embeddings]'"
        ) from None
    vocabulary, weights = _model_files(settings.model, resources.environment.home)
    try:
        tokenizer = Tokenizer.from_file(vocabulary)
        session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
    except Exception as error:  # Neither library has a narrower class.
        raise UsageError(
            f"Cannot load the model `{settings.model}`: {excerpt(str(error), 200)} Fetch it again."
        ) from None
    tokenizer.padding = None
    tokenizer.truncation = Truncation(max_length=_MAX_TOKENS)
    encode = tokenizer.compile().encode

    def vector(text: str) -> list[float]:
        tokens = encode(text.encode(errors="replace").decode())
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        names = (wanted.name for wanted in session.get_inputs())
        feed = {name: numpy.array([known[name]], dtype=numpy.int64) for name in names}
        return list(numpy.atleast_2d(session.run(None, feed)[0][0]).mean(axis=0).tolist())

    return lambda texts, _: [vector(text) for text in texts]


def _model_files(model: str, home: Path) -> tuple[str, str]:
    """Find the tokenizer and the weights, in a folder or else at Hugging Face."""
    from huggingface_hub import errors, hf_hub_download

    needs = "`model` is a folder or a Hugging Face model with tokenizer.json and onnx/model.onnx."
    if (folder := home / model).is_dir():
        weights = next(filter(Path.is_file, [folder / "onnx/model.onnx", folder / "model.onnx"]), 0)
        if not weights or not (folder / "tokenizer.json").is_file():
            raise UsageError(f"{model} does not hold a model. {needs}")
        return str(folder / "tokenizer.json"), str(weights)
    try:
        return hf_hub_download(model, "tokenizer.json"), hf_hub_download(model, "onnx/model.onnx")
    except errors.LocalEntryNotFoundError:
        raise InconclusiveError(
            f"The model `{model}` is not cached and could not be downloaded. Check its name and "
            "the connection, or set `model` to a folder."
        ) from None
    except (OSError, ValueError) as error:
        cause = excerpt(str(error).partition("\n")[0], 200)
        raise UsageError(f"Cannot fetch the model `{model}`: {cause} {needs}") from None
