"""The keys that give a variance its prior."""

from typing import Annotated

from pydantic import Field

from genevalcli.config.types import Matrix, Section


class Prior(Section):
    reserved = ("expanded", "half_t")
    scale: Matrix
    df: Annotated[float, Field(gt=0)]
