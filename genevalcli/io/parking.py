"""Moving the arrays of an object to a temporary file, from which they are paged in as needed."""

import io
import mmap
import pickle
import tempfile
from typing import Any, TypeVar

import numpy as np

from genevalcli.machine import parked_files

_T = TypeVar("_T")
ALIGNMENT = 64


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A broadcast array stays one."""
        if isinstance(value, np.ndarray) and value.size and 0 in value.strides:
            distinct = tuple(slice(None if stride else 1) for stride in value.strides)
            if value[distinct].size < value.size:
                return np.broadcast_to, (value[distinct].copy(), value.shape)
        return NotImplemented


def parked(thing: _T) -> _T:
    """An equal object whose arrays `release_memory` can drop. With no room on disk, the same."""
    buffers: list[pickle.PickleBuffer] = []
    rest, spans = io.BytesIO(), []
    _Pickler(rest, protocol=5, buffer_callback=buffers.append).dump(thing)
    try:
        with tempfile.TemporaryFile() as file:
            for buffer in buffers:
                spans.append(slice(file.tell(), file.tell() + file.write(buffer.raw())))
                file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0)
    except OSError:
        return thing
    parked_files.add(mapping)
    whole = memoryview(mapping)
    return pickle.loads(rest.getbuffer(), buffers=[whole[span] for span in spans])
