"""Presents a batch of remote copies as a TorchRL environment. It needs the `torchrl` extra."""

from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Bounded, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from coplay.client.client import Client
from coplay.errors import EpisodeLostError, UnsupportedError
from coplay.steps import Step


class TorchRLEnv(EnvBase):  # type: ignore[misc]
    """A TorchRL environment of the batch size [num_envs]. Further keywords are options.

    Under the key "agents" are `observation`, `action`, `reward`, `alive` and, for discrete actions,
    `action_mask`. At the top are `state`, `info` and the endings.
    """

    def __init__(
        self, client: Client, name: str, num_envs: int, seed: int | None = None, **options: Any
    ) -> None:
        spec = client.describe(name, options=options)
        if spec.num_choices and spec.action_size:
            raise UnsupportedError(f"{name} has both kinds of action, which one spec cannot hold")
        super().__init__(device="cpu", batch_size=torch.Size([num_envs]))
        fields = ("state", "action_mask")
        self._env = client.make(
            name, num_envs, seed, autoreset=False, fields=fields, options=options
        )
        self._next_seed: int | None = None
        self.group_map = {"agents": [agent.name for agent in spec.agents]}
        batch, rows = (num_envs,), (num_envs, spec.num_agents)

        def flags(*shape: int) -> Any:
            return Categorical(2, shape, dtype=torch.bool)

        def for_agents(**entries: Any) -> Any:
            return Composite(agents=Composite(entries, shape=rows), shape=batch)

        observed = for_agents(
            observation=Unbounded((*rows, spec.observation_size)), alive=flags(*rows)
        )
        observed["state"] = Unbounded((*batch, spec.state_size))
        observed["info"] = Composite(
            {key: Unbounded((*batch, 1)) for key in spec.infos}, shape=batch
        )
        if spec.num_choices:
            observed["agents", "action_mask"] = flags(*rows, spec.num_choices)
            action = Categorical(spec.num_choices, rows)
        else:
            low, high = (torch.tensor(bound).expand(*rows, -1) for bound in spec.action_bounds)
            action = Bounded(low, high, (*rows, spec.action_size))
        self.observation_spec = observed
        self.action_spec = for_agents(action=action)
        self.reward_spec = for_agents(reward=Unbounded((*rows, 1)))
        endings = {key: flags(*batch, 1) for key in ("done", "terminated", "truncated")}
        self.done_spec = Composite(endings, shape=batch)

    def rand_action(self, tensordict: TensorDictBase | None = None) -> TensorDictBase:
        """Draws random actions among the legal ones."""
        key = ("agents", "action")
        out = TensorDict({}, self.batch_size) if tensordict is None else tensordict
        action = torch.as_tensor(self._env.sample_actions(), dtype=self.full_action_spec[key].dtype)
        return out.set(key, action)

    def close(self, *, raise_if_closed: bool = False) -> None:
        self._env.close()
        self.is_closed = True

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed = seed

    def _reset(self, tensordict: TensorDictBase | None = None, **_: Any) -> TensorDictBase:
        """Resets the copies that TorchRL marks, or all of them."""
        chosen = None if tensordict is None else tensordict.get("_reset", None)
        mask = None if chosen is None or chosen.all() else chosen.cpu().numpy().ravel()
        seed, self._next_seed = self._next_seed, None
        return self._as_tensordict(self._env.reset(seed=seed, mask=mask))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        step = self._env.step(tensordict["agents", "action"].detach().cpu().numpy())
        out = self._as_tensordict(step)
        return out.set(("agents", "reward"), torch.from_numpy(step.reward).unsqueeze(-1))

    def _as_tensordict(self, step: Step) -> TensorDictBase:
        if step.lost.any():
            raise EpisodeLostError(f"{self._env.spec.name} lost an episode: call reset()")
        own = {"observation": step.observation, "alive": step.alive}
        if step.action_mask is not None:
            own["action_mask"] = mask = step.action_mask
            if self._env.spec.hosted:
                # A distribution needs some action, so an agent that waits gets 0, as the dead do.
                mask[..., 0] |= ~mask.any(axis=-1)
        endings = {"done": step.ended, "terminated": step.terminated, "truncated": step.truncated}
        entries = {
            "agents": TensorDict(own, step.alive.shape),
            "state": step.state,
            "info": {key: values[:, None] for key, values in step.info.items()},
            **{key: flags[:, None] for key, flags in endings.items()},
        }
        return TensorDict(entries, self.batch_size, device="cpu")
