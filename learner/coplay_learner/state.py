"""The one save-and-restore contract, which makes `--resume` exact."""

import collections
import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from coplay.errors import UnsupportedError, naming

_PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
_UNLISTED = "unlisted attributes"
_ARRAY, _SCALAR = "numpy array", "numpy scalar"
"""A checkpoint holds numpy's values as tensors, each in a dict with one of these as its key."""


class Stateful:
    """Something whose future depends on more than its constructor's arguments.

    List each such attribute in `saved`. A subclass lists only its own. An attribute may be another
    Stateful, a torch module, optimiser or tensor, a numpy array or scalar, a random generator of
    either library, plain Python data, or a container of these. Anything else is refused when it is
    saved, so that a state always loads with `torch.load(..., weights_only=True)`.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    _unlisted: "_Unlisted | None" = None

    def state_dict(self) -> dict[str, Any]:
        """Returns the state. It shares memory with this object, so write it before going on."""
        state = self.save_attributes(self.saved_names())
        if self._unlisted is not None:
            state[_UNLISTED] = self._unlisted.changed(self)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes back to a state that `state_dict` returned."""
        self.load_attributes(self.saved_names(), state)
        for name, own in state.get(_UNLISTED, {}).items():
            current = getattr(self, name, None)
            if _is_plain_object(current):
                _restore(vars(current), own)
            else:
                setattr(self, name, _restore(current, own))

    def watch_unlisted(self, fixed: Iterable[str]) -> None:
        """From now on, also saves any attribute that changes but is not listed, except the `fixed`.

        It is for classes from outside Coplay, whose authors may forget one.
        """
        if not type(self).__module__.startswith("coplay_learner."):
            self._unlisted = _Unlisted(self, {*fixed, *self.saved_names(), "_unlisted"})

    def saved_names(self) -> list[str]:
        """Returns the names of all the attributes that the state holds."""
        return self.listed_in("saved")

    def listed_in(self, listing: str) -> list[str]:
        """Returns the names that this class and its bases list in the attribute `listing`."""
        names = [name for kind in type(self).__mro__ for name in vars(kind).get(listing, ())]
        return list(dict.fromkeys(names))

    def save_attributes(self, names: Iterable[str]) -> dict[str, Any]:
        """Returns the state of some attributes."""
        state = {}
        for name in names:
            with naming(f"{type(self).__name__}.{name}"):
                state[name] = _save(getattr(self, name))
        return state

    def load_attributes(self, names: Iterable[str], state: Mapping[str, Any]) -> None:
        """Restores some attributes, in place wherever their shapes allow it."""
        for name in names:
            setattr(self, name, _restore(getattr(self, name, None), state[name]))


class _Unlisted:
    """Finds the attributes that have changed since it was made, among those that can be saved.

    One that has not is left out, so that a resume does not undo an edit to a constant.
    """

    def __init__(self, owner: Stateful, ignored: set[str]) -> None:
        self._ignored = ignored
        self._built = {name for name, value in vars(owner).items() if value is not None}
        self._first = {name: digest(state) for name, state in self._states(owner).items()}

    def changed(self, owner: Stateful) -> dict[str, Any]:
        states = self._states(owner).items()
        return {name: state for name, state in states if digest(state) != self._first.get(name)}

    def _states(self, owner: Stateful) -> dict[str, Any]:
        states = {}
        for name, value in vars(owner).items():
            # Anything else is restored in place, so it must be there from the start.
            is_data = isinstance(value, int | float | np.generic | np.ndarray | torch.Tensor)
            if name not in self._ignored and (is_data or name in self._built):
                with contextlib.suppress(UnsupportedError):
                    states[name] = _save(vars(value) if _is_plain_object(value) else value)
        return states


def _is_plain_object(value: Any) -> bool:
    """Says whether a value is an object whose state is its attributes, and nothing else."""
    is_plain = all(kind.__module__ != "builtins" or kind is object for kind in type(value).__mro__)
    has_own_way = isinstance(value, torch.Tensor | np.ndarray) or hasattr(value, "state_dict")
    return is_plain and not has_own_way and bool(getattr(value, "__dict__", None))


def _save(value: Any) -> Any:
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, Stateful):
        return value.state_dict()
    if hasattr(value, "state_dict"):
        return _save(value.state_dict())
    if isinstance(value, torch.Tensor):
        return value.detach()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        kind = _ARRAY if isinstance(value, np.ndarray) else _SCALAR
        return {kind: torch.from_numpy(np.require(value, requirements=["C", "W", "E"]))}
    if isinstance(value, np.random.Generator):
        return _save(value.bit_generator.state)
    if isinstance(value, torch.Generator):
        return value.get_state()
    if isinstance(value, dict):
        return {_save_key(key): _save(item) for key, item in value.items()}
    if isinstance(value, list | collections.deque):
        return [_save(item) for item in value]
    if type(value) in (tuple, torch.Size):
        return tuple(_save(item) for item in value)
    if type(value) is set:
        return {_save_key(item) for item in value}
    raise UnsupportedError(
        f"a checkpoint cannot hold a {type(value).__name__}. Keep it as numbers, arrays or "
        "tensors, or give it the methods state_dict and load_state_dict"
    )


def _save_key(key: Any) -> Any:
    """Turns numpy's scalars in a key into Python's, which are equal and have the same hash."""
    if isinstance(key, np.generic):
        return key.item()
    if type(key) is tuple:
        return tuple(_save_key(item) for item in key)
    return _save(key)


def _restore(current: Any, state: Any) -> Any:
    """Returns what an attribute should hold, given what it holds now and its saved state."""
    if isinstance(current, Stateful):
        current.load_state_dict(state)
    elif hasattr(current, "load_state_dict"):
        current.load_state_dict(_restore(None, state))
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = _restore(None, state)
    elif isinstance(current, torch.Generator):
        current.set_state(state)
    elif isinstance(state, torch.Tensor):
        return _restore_tensor(current, state)
    elif isinstance(state, dict):
        return _restore_dict(current, state)
    elif isinstance(state, list | tuple):
        return _restore_sequence(current, state)
    else:
        return state
    return current


def _restore_tensor(current: Any, state: torch.Tensor) -> Any:
    if isinstance(current, np.ndarray):
        return _restore_array(current, state.numpy())
    if not isinstance(current, torch.Tensor):
        return state.clone()
    if (current.shape, current.dtype) != (state.shape, state.dtype):
        return state.to(current.device, copy=True)
    # An optimiser may hold this very tensor, so it must not be replaced.
    with torch.no_grad():
        return current.copy_(state)


def _restore_array(current: Any, state: np.ndarray[Any, Any]) -> Any:
    fits = isinstance(current, np.ndarray) and current.flags.writeable
    if not fits or (current.shape, current.dtype) != (state.shape, state.dtype):
        return state.copy()
    current[...] = state
    return current


def _restore_dict(current: Any, state: dict[Any, Any]) -> Any:
    if state.keys() == {_ARRAY}:
        return _restore_array(current, state[_ARRAY].numpy())
    if state.keys() == {_SCALAR}:
        return state[_SCALAR].numpy()[()]
    # The dict itself is kept, so that a defaultdict or a Counter stays one.
    container = current if isinstance(current, dict) else {}
    items = {key: _restore(container.get(key), item) for key, item in state.items()}
    container.clear()
    for key, item in items.items():
        container[key] = item
    return container


def _restore_sequence(current: Any, state: list[Any] | tuple[Any, ...]) -> Any:
    known = [None] * len(state)
    if isinstance(current, list | tuple | collections.deque) and len(current) == len(state):
        # An item that stands in several places cannot take several values in place.
        distinct = len({id(item) for item in current}) == len(current)
        known = list(current) if distinct else known
    items = [_restore(old, item) for old, item in zip(known, state, strict=True)]
    if isinstance(current, collections.deque):
        return collections.deque(items, current.maxlen)
    return tuple(items) if isinstance(state, tuple) else items


def tensors_in(state: Any, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], torch.Tensor]:
    """Returns each tensor in a saved state, by the keys that lead to it."""
    if isinstance(state, torch.Tensor):
        return {path: state}
    if isinstance(state, list | tuple):
        state = dict(enumerate(state))
    tensors = {}
    if isinstance(state, dict):
        for key, item in state.items():
            tensors.update(tensors_in(item, (*path, key)))
    return tensors


def digest(state: Any) -> str:
    """Returns a SHA-256 of nested tensors and plain data, which a write and a read preserve."""
    if isinstance(state, torch.Tensor):
        flat = state.detach().cpu().contiguous().reshape(-1)
        data = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
    elif isinstance(state, Mapping):
        data = repr([(key, digest(value)) for key, value in state.items()]).encode()
    elif isinstance(state, list | tuple):
        data = repr([digest(value) for value in state]).encode()
    else:
        data = repr(state).encode()
    return hashlib.sha256(data).hexdigest()


def as_tensor(data: bytes) -> torch.Tensor:
    """Returns bytes as a tensor, which a checkpoint stores without making them larger."""
    return torch.from_numpy(np.frombuffer(bytearray(data), np.uint8))


def as_bytes(tensor: torch.Tensor) -> bytes:
    """Returns the bytes that `as_tensor` was given."""
    return tensor.numpy().tobytes()
