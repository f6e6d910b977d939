"""A fixture that interrupts a run at a chosen step."""

from itertools import count

import pytest

import genevalcli
from genevalcli.io.checkpoint import CHECKPOINT, CheckpointFile


@pytest.fixture
def run(monkeypatch):
    """Resume a run, interrupting it at the given step. Returns its results and its steps."""
    offer = CheckpointFile.offer

    def resume(config, output, stop_at=None, **options):
        steps = count(1)

        def interrupting(self, part, state, insist=False):
            step = next(steps)
            # Chains are saved at different steps, as they are in a real run.
            offer(self, part, state, insist or step == stop_at or step % 3 == 0)
            if step == stop_at:
                raise KeyboardInterrupt

        monkeypatch.setattr(CheckpointFile, "offer", interrupting)
        try:
            results = genevalcli.run(config, output=output, resume=True, **options)
        except KeyboardInterrupt:
            results = None
        assert (results is None) == (output / CHECKPOINT).exists() == bool(stop_at)
        return results, next(steps) - 1

    return resume
