"""Genetic evaluation from one config: BLUP, REML and Gibbs sampling."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from genevalcli.errors import ConvergenceWarning, InputError
from genevalcli.version import VERSION

if TYPE_CHECKING:
    from genevalcli.evaluation import run
    from genevalcli.results.collection import Results

__all__ = ["ConvergenceWarning", "InputError", "Results", "run"]
__version__ = VERSION

# Imported on first use, so that `geneval --help` does not wait for numba.
_HOMES = {"run": "genevalcli.evaluation", "Results": "genevalcli.results.collection"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'genevalcli' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
