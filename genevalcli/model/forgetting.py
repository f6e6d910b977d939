"""Freeing the text of the tables once it has become numbers, since it outweighs the model."""

import pyarrow as pa

from genevalcli.config.schema import Config
from genevalcli.machine import release_memory
from genevalcli.model.form import Model
from genevalcli.model.needs import individual_column, needs
from genevalcli.model.records import Records


def forget_what_was_read(config: Config, records: Records) -> None:
    """The traits are now in the response, and the parents and births in the pedigree."""
    _keep_only(records, [column for need in needs(config) for column in need.columns])
    if records.pedigree and (source := config.pedigree):
        named = [source.sex, *((source.groups and source.groups.by) or [])]
        named += [one.heterosis or one.breed_shares for one in config.model.covariates]
        records.pedigree.source.table.keep_only(filter(None, named))
    pa.default_memory_pool().release_unused()


def forget_what_was_modelled(config: Config, records: Records, model: Model) -> None:
    if not config.inference.means:
        # Tables of single records name their animals.
        listed = config.inference.residuals or not model.gaussian
        _keep_only(records, [individual_column(config) or ""] * listed)
    pa.default_memory_pool().release_unused()
    release_memory()


def _keep_only(records: Records, names: list[str]) -> None:
    for table in records.table.tables:
        table.keep_only(names)
