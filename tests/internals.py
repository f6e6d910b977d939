"""The product's own objects for a config, for tests of its parts."""

import numpy as np

from genevalcli.config.loading import load_config
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.jobs import Clock
from genevalcli.preparation import prepare


def prepared(config):
    return prepare(load_config(config), None, Clock())


def model_of(config):
    return prepared(config).model


def starting_system(model):
    return System(model, Design(model), [one.start for one in model.covariances])


class Units:
    """Stands in for a generator. Rows of the identity bring out the factor that shapes draws."""

    def __init__(self, width):
        self.rows = iter(np.eye(width))

    def standard_normal(self, shape):
        if isinstance(shape, int):
            return next(self.rows)
        return np.array([next(self.rows) for _ in range(shape[0])]).reshape(shape)
