"""The `similarity` check, with embeddings from an OpenAI-compatible endpoint or a local model."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from evalgate.calls.caller import Caller
from evalgate.calls.credentials import Variables, at_provider, model_address
from evalgate.calls.prices import Pricing
from evalgate.checks.probes import PaidProbe, Ruling, Unusable, listed, quote, scored
from evalgate.config.checks import Similarity
from evalgate.config.targets import Embeddings
from evalgate.environments.environment import Environment
from evalgate.errors import InconclusiveError, TransientFault, TrialFault, UsageError
from evalgate.records.trials import Reply, Usage
from evalgate.redaction import excerpt
from evalgate.templates import as_text

Vectors = list[list[float]]
_MAX_TOKENS = 512


class Embedder(Protocol):
    def embed(self, texts: Sequence[str], call: Caller) -> Vectors: ...

    def close(self) -> None: ...


def similarity(check: Similarity, value: Any, embedder: Embedder) -> PaidProbe:
    references = [as_text(item) for item in listed(value)]
    if not all(reference.strip() for reference in references):
        raise Unusable("its value is empty. Give it the text that the output should resemble.")

    def probe(reply: Reply, call: Caller) -> Ruling:
        if not reply.output.strip():
            return Ruling(False, "the output is empty", 0.0)
        output, *others = embedder.embed([reply.output, *references], call)
        score, closest = max(zip((_cosine(output, v) for v in others), references, strict=True))
        return scored(f"similarity to {quote(closest)} is", score, check.threshold)

    return probe


def _cosine(first: Sequence[float], second: Sequence[float]) -> float:
    size = math.hypot(*first) * math.hypot(*second)
    if len(first) != len(second) or not 0 < size < math.inf:
        raise TrialFault("the embeddings are empty or of unequal length. Check the model.")
    return round(math.fsum(a * b for a, b in zip(first, second, strict=True)) / size, 6)


def open_embedder(settings: Embeddings, environment: Environment) -> Embedder:
    return (
        _Local(settings.model, environment)
        if settings.type == "local"
        else _Remote(settings, environment.own_variables)
    )


class _Embedded(NamedTuple):
    vectors: Vectors
    usage: Usage


class _Remote:
    def __init__(self, settings: Embeddings, variables: Variables) -> None:
        from evalgate.calls.transport import JsonEndpoint

        self._model = settings.model
        self._endpoint = JsonEndpoint(*model_address(settings, "/embeddings", variables))
        listed = (settings.type, settings.model) if at_provider(settings, variables) else None
        self._pricing = Pricing(settings.price, listed)

    def embed(self, texts: Sequence[str], call: Caller) -> Vectors:
        return call("embeddings", lambda seconds: self._attempt(texts, seconds)).vectors

    def close(self) -> None:
        self._endpoint.close()

    def _attempt(self, texts: Sequence[str], seconds: float) -> _Embedded:
        body = self._endpoint.send({"model": self._model, "input": texts}, seconds)
        try:
            rows = {row.get("index", at): row["embedding"] for at, row in enumerate(body["data"])}
            vectors = [[float(part) for part in rows[at]] for at in range(len(texts))]
            used = body.get("usage") or {}
            usage = self._pricing.usage(used.get("prompt_tokens"), 0, billed=used.get("cost"))
        except (LookupError, TypeError, AttributeError, ValueError):
            raise TransientFault(
                f"The reply from {self._endpoint.origin} holds no embeddings. Check `base_url`."
            ) from None
        return _Embedded(vectors, usage)


class _Local:
    """A sentence-transformers model exported to ONNX, with its token vectors averaged."""

    def __init__(self, model: str, environment: Environment) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        try:
            import huggingface_hub  # noqa: F401
            import onnxruntime
            from tokenizers import Tokenizer, Truncation
        except ImportError as error:
            raise UsageError(
                f"Local embeddings need an extra ({error.name} is missing or too old). "
                "In a checkout of evalgate, run: "
                "pip install '.[embeddings]'"
            ) from None
        vocabulary, weights = _model_files(model, environment.home)
        try:
            tokenizer = Tokenizer.from_file(vocabulary)
            self._session = onnxruntime.InferenceSession(
                weights, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # Neither library has a narrower class.
            raise UsageError(
                f"Cannot load the model `{model}`: {excerpt(str(error), 200)} Fetch it again."
            ) from None
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()

    def embed(self, texts: Sequence[str], call: Caller) -> Vectors:
        return [self._vector(text) for text in texts]

    def close(self) -> None:
        pass

    def _vector(self, text: str) -> list[float]:
        import numpy

        tokens = self._tokenizer.encode(text.encode(errors="replace").decode())
        known = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {
            wanted.name: numpy.array([known[wanted.name]], dtype=numpy.int64)
            for wanted in self._session.get_inputs()
        }
        states = self._session.run(None, feed)[0][0]
        vector: list[float] = numpy.atleast_2d(states).mean(axis=0).tolist()
        return vector


def _model_files(model: str, home: Path) -> tuple[str, str]:
    """The tokenizer and the weights, from a folder or else from Hugging Face."""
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
