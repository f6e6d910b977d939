"""Compile the kernels that otherwise wait for their first use.

A first run compiles the rest, and every test waits for it. This is work for another core.
"""

import gc
from importlib import import_module
from pkgutil import walk_packages

import genevalcli
from genevalcli import compiled, compiler

if __name__ == "__main__":
    gc.disable()
    for module in walk_packages(genevalcli.__path__, "genevalcli."):
        if not compiler._compiled_at_once(module.name):
            import_module(module.name)
    for kernel in compiled._sources:
        if not compiler._compiled_at_once(kernel.__module__):
            compiler._compile(kernel, {})
