"""A CI gate for LLM applications. The names in `__all__` are the whole Python API."""

from typing import TYPE_CHECKING

from evalgate.errors import EvalgateError

if TYPE_CHECKING:
    from evalgate.api import check, load_config, report, run
    from evalgate.records.results import Result
else:

    def __getattr__(name: str) -> object:
        # On first use, so that the command does not pay for these imports.
        if name not in __all__:
            raise AttributeError(f"module 'evalgate' has no attribute {name!r}")
        from evalgate import api

        return getattr(api, name)


__all__ = ["EvalgateError", "Result", "check", "load_config", "report", "run"]
