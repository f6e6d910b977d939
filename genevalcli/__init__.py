"""Genetic evaluation from one config: BLUP, REML and Gibbs sampling."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from genevalcli.errors import ConvergenceWarning, InputError
from genevalcli.version import VERSION

if TYPE_CHECKING:
    from genevalcli.blupf90.importing import import_blupf90
    from genevalcli.planning.running import simulate_design
    from genevalcli.prediction.scoring import predict
    from genevalcli.releases.comparing import compare
    from genevalcli.results.collection import Results
    from genevalcli.results.findings import Findings
    from genevalcli.running import run
    from genevalcli.selection.selecting import select
    from genevalcli.validation.running import validate

__all__ = [
    "ConvergenceWarning",
    "Findings",
    "InputError",
    "Results",
    "compare",
    "import_blupf90",
    "predict",
    "run",
    "select",
    "simulate_design",
    "validate",
]
__version__ = VERSION

# Imported on first use, so that `geneval --help` does not wait for numba.
_HOMES = {
    "run": "genevalcli.running",
    "Results": "genevalcli.results.collection",
    "Findings": "genevalcli.results.findings",
    "compare": "genevalcli.releases.comparing",
    "import_blupf90": "genevalcli.blupf90.importing",
    "select": "genevalcli.selection.selecting",
    "predict": "genevalcli.prediction.scoring",
    "simulate_design": "genevalcli.planning.running",
    "validate": "genevalcli.validation.running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'genevalcli' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
