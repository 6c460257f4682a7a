"""Checkpoint provenance, which keeps continued training from overwriting a better checkpoint.

A best checkpoint has a random ID (a "mark" in the file), and so do the final weights of its fit.
IDs are keyed by the weights' values, not by an object, so they survive saving and loading, copying,
and a new trainer. New weights have no IDs, so their fit overwrites any earlier checkpoint.
"""

import secrets
import threading
import zlib

from mlp.engines.parameter_store import ParameterStore

LEGACY_CHECKPOINT_ID = "unmarked"  # The ID of files from Keras, or from before files had IDs.
_MAX_REGISTRY_SIZE = 10_000

_ids_by_fingerprint: dict[int, list[str]] = {}
_lock = threading.Lock()


def create_checkpoint_id() -> str:
    return secrets.token_hex(8)


def register_checkpoint_ids(state: ParameterStore, checkpoint_ids: list[str]) -> None:
    """Associate `checkpoint_ids` with the current values of the weights in `state`."""
    if checkpoint_ids:
        fingerprint = _compute_fingerprint(state)
        with _lock:
            _ids_by_fingerprint[fingerprint] = list(checkpoint_ids)
            if len(_ids_by_fingerprint) > _MAX_REGISTRY_SIZE:
                del _ids_by_fingerprint[next(iter(_ids_by_fingerprint))]


def get_checkpoint_ids(state: ParameterStore) -> list[str]:
    if not _ids_by_fingerprint:
        return []
    return list(_ids_by_fingerprint.get(_compute_fingerprint(state), []))


def _compute_fingerprint(state: ParameterStore) -> int:
    state.refresh()
    return zlib.crc32(state.values.cpu().numpy().data)
