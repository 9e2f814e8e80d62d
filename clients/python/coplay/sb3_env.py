"""Presents a whole batch as a VecEnv of Stable-Baselines3, with a row for each agent."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv

from coplay import values
from coplay.adapters.gymnasium_env import vector_env
from coplay.adapters.transcripts import Infos, own_infos
from coplay.codec.actions import elements, leaves
from coplay.errors import UnsupportedError
from coplay.tensors import Array

Indices = int | Iterable[int] | None


class SB3VecEnv(VecEnv):  # type: ignore[misc]
    """A batch of copies, made with the arguments of `coplay.vector_env` but `autoreset_mode`."""

    def __init__(
        self, name: str, num_envs: int, server: str | list[str] | None = None, **settings: Any
    ) -> None:
        mode = AutoresetMode.SAME_STEP
        self._env = env = vector_env(name, num_envs, server, autoreset_mode=mode, **settings)
        self._actions: Any = None
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata = env.metadata

    def reset(self) -> Any:
        """Starts new episodes with what `seed` and `set_options` gave. One seed serves all rows."""
        options = self._options[0]
        if any(values.pack(other) != values.pack(options) for other in self._options):
            raise UnsupportedError("all rows are reset together: give set_options one dict")
        observations, _ = self._env.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        self._reset_options()
        self._keep_reset_infos(np.ones(self.num_envs, bool))
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, Array, Array, list[Infos]]:
        observations, rewards, terminated, truncated, batched = self._env.step(self._actions)
        ended = terminated | truncated
        infos = self._infos_by_row(batched)
        for row, info in enumerate(infos):
            info["TimeLimit.truncated"] = bool(truncated[row])
            if ended[row]:
                info["terminal_observation"] = batched["final_obs"][row]
        self._keep_reset_infos(ended)
        return observations, rewards.astype(np.float32), ended, infos

    def action_masks(self) -> Array:
        """Returns a flag for each value of each element of each row's action, for MaskablePPO."""
        mask = self._env.last_step.action_mask
        if mask is None or not self._env.batch_spec.masked:
            raise UnsupportedError(f"{self._env.batch_spec.name} gives no action_mask")
        sizes = [size for leaf in leaves(self.action_space) for size, _ in elements(leaf)]
        combinations = mask.reshape(self.num_envs, *sizes)
        axes = set(range(1, combinations.ndim))
        return np.hstack([combinations.any(axis=tuple(axes - {axis})) for axis in sorted(axes)])

    def get_images(self) -> Sequence[Array]:
        return list(self._env.render())

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        has_masks = self._env.batch_spec.masked
        owner = self if attr_name == "action_masks" and has_masks else self._env
        return [getattr(owner, attr_name) for _ in self._rows(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        raise UnsupportedError(f"a remote environment has no attribute to set, such as {attr_name}")

    def env_method(
        self, method_name: str, *_: Any, indices: Indices = None, **__: Any
    ) -> list[Any]:
        if method_name != "action_masks":
            raise UnsupportedError(f"a remote environment has no method {method_name}")
        return list(self.action_masks()[self._rows(indices)])

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return [False for _ in self._rows(indices)]

    def _rows(self, indices: Indices) -> list[int]:
        return list(self._get_indices(indices))

    def _infos_by_row(self, batched: Infos) -> list[Infos]:
        """Returns each row's info of the step. A hosted game's keep their own types and nesting."""
        spec = self._env.batch_spec
        infos: list[Infos] = [{} for _ in range(self.num_envs)]
        keys = ["alive", "action_mask", "lost", *(() if spec.hosted else spec.infos)]
        for source in (batched, batched.get("final_info", {})):
            for key in keys:
                if isinstance(source.get(key), np.ndarray):
                    for row in np.flatnonzero(source[f"_{key}"]):
                        infos[row][key] = source[key][row]
        if spec.hosted:
            for info, own in zip(infos, own_infos(spec, self._env.last_step, "step"), strict=True):
                info |= own
        return infos

    def _keep_reset_infos(self, rows: Array) -> None:
        if self._env.batch_spec.hosted and rows.any():
            fresh = own_infos(self._env.batch_spec, self._env.last_step, "reset")
            for row in np.flatnonzero(rows):
                self.reset_infos[row] = fresh[row]
