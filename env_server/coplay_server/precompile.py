"""Compiles every kernel into the cache. An image runs `python -m coplay_server.precompile`."""

import coplay

_VARIANTS: list[tuple[str, dict[str, object]]] = [
    ("public-goods", {}),
    ("pursuit-3v1", {"approach_reward": 1}),
    ("pursuit-3v1", {"prey": "agents"}),
    ("battle-corridor", {}),
    ("battle-3m", {"opponent": "agents"}),
    ("battle-terran_5_vs_5", {"prob_obs_enemy": 0.5}),
    ("battle-3m", {"actions": "polar", "reward": "local", "observation": "shared"}),
    ("battle-skirmish", {"observation": "entities"}),
    ("battle-3m", {"reward": "global", "approach_reward": 1}),
]
"""Between them, these call every kernel."""


def main() -> None:
    with coplay.connect(timeout=600) as client:
        for name, options in _VARIANTS:
            with client.make(name, 2, options=options) as env:
                env.reset()
                env.step(env.sample_actions())


if __name__ == "__main__":
    main()
