"""What a run's real calls came to, and what they showed."""

import threading
from collections import defaultdict

from evalgate.records.trials import Usage, total_usage
from evalgate.traffic.launches import ModelCall


class Tally:
    def __init__(self) -> None:
        self.used: Usage | None = None
        # Whether any call came through the proxy.
        self.relayed = False
        # Why the proxy did not set each of these variables.
        self.left_alone: dict[str, str] = {}
        # Trials that ended before any did.
        self.silent_trials = 0
        # Real answers that did not say how many tokens they took.
        self.uncounted = 0
        # The model behind a request's stored answers, and the one that answers it now.
        self.changed_model: tuple[str, str] | None = None
        self._stored_models: defaultdict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()

    def add_reused(self, call: ModelCall) -> None:
        if call.reading.model:
            with self._lock:
                self._stored_models[call.key].add(call.reading.model)

    def add_real(self, call: ModelCall) -> None:
        usage, model = call.reading.usage, call.reading.model
        self.add_usage(usage)
        with self._lock:
            self.uncounted += bool(call.relayed and usage and usage.input_tokens is None)
            if model and (before := self._stored_models.get(call.key)) and model not in before:
                self.changed_model = min(before), model

    def add_usage(self, usage: Usage | None) -> None:
        with self._lock:
            self.used = total_usage([self.used, usage])
