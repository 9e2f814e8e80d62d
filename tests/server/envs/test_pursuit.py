import numpy as np
import pytest
from mpe2 import simple_tag_v4

from coplay.errors import InvalidArgumentError
from coplay.pursuit import FleeingPrey
from coplay.steps import Actions
from coplay.teams import TeamView, join_actions
from coplay_server.envs.base import Outcome
from coplay_server.envs.kernels import uniform
from coplay_server.envs.registry import ENVIRONMENTS
from coplay_server.simulation.catalog import draft

ROW = np.arange(1)


def local(name, **options):
    """One copy in this process, so that a test can place its bodies."""
    plan = draft(ENVIRONMENTS, name, options)
    memory = {key: np.zeros((1, *slot.shape), slot.dtype) for key, slot in plan.slots.items()}
    env = plan.kind(plan.options, plan.spec, memory)
    env.restart(ROW)
    return env


def advance(env, forces=None):
    forces = np.zeros((env.spec.num_agents, 2)) if forces is None else forces
    outcome = Outcome.zeros(env.spec, 1)
    env.advance(ROW, Actions(None, np.float32(forces)[None]), outcome)
    return outcome


def observe(env):
    out = np.full((1, env.spec.num_agents, env.spec.observation_size), np.nan, np.float32)
    env.observe(ROW, out)
    return out[0]


def place(env, *places):
    env.memory["bodies"][0] = [(*place, 0, 0) for place in places]


def test_the_random_stream_is_splitmix64():
    # The first outputs of the reference implementation for the seed 1234567.
    rng = np.array([1234567], np.uint64)
    for output in (6457827717110365317, 3203168211198807973, 9817491932198370423):
        assert uniform(rng, 0, 0.0, 1.0) == (output >> 11) / 2**53


@pytest.mark.parametrize("name", ["pursuit-3v1", "pursuit-3v2", "pursuit-4v2"])
def test_each_step_matches_mpe2_from_the_same_state_and_forces(name):
    env = local(name, capture_radius=1e-9)
    predators, prey = env.options.num_predators, env.options.num_prey
    reference = simple_tag_v4.parallel_env(
        num_good=prey, num_adversaries=predators, continuous_actions=True, max_cycles=1000
    )
    reference.reset(seed=0)
    entities = reference.unwrapped.world.entities
    bodies, rng = env.memory["bodies"][0], np.random.default_rng(0)
    contacts = at_top_speed = 0
    for step in range(500):
        if step % 25 == 0:
            env.restart(ROW)
            bodies *= 0.5
        for entity, body in zip(entities, bodies.astype(float), strict=True):
            entity.state.p_pos, entity.state.p_vel = body[:2].copy(), body[2:].copy()
        chase = 4 * (bodies[predators, :2] - bodies[:predators, :2])
        forces = np.float32(np.clip(chase + rng.normal(0, 0.5, (predators, 2)), -1, 1))
        stream = env.memory["rng"].copy()
        prey_forces = [[uniform(stream, 0, -1.0, 1.0) for _ in "xy"] for _ in range(prey)]
        pushes = [np.float32([0, -x, x, -y, y]).clip(0) for x, y in [*forces, *prey_forces]]
        contacts += sum(
            np.linalg.norm(a.state.p_pos - b.state.p_pos) < a.size + b.size
            for i, a in enumerate(entities[: predators + prey])
            for b in entities[i + 1 :]
        )

        seen = reference.step(dict(zip(reference.agents, pushes, strict=True)))[0]
        advance(env, forces)

        expected = [[*entity.state.p_pos, *entity.state.p_vel] for entity in entities]
        np.testing.assert_allclose(bodies, expected, atol=1e-6)
        shared = 4 + 4 + 2 * (predators - 1) + 2
        np.testing.assert_allclose(
            observe(env)[1, :shared], seen["adversary_1"][:shared], atol=1e-6
        )
        at_top_speed += np.isclose(np.hypot(*bodies[:predators, 2:].T), 1).sum()
    assert contacts > 100
    assert at_top_speed > 20


def chase_nearest(env, step):
    prey = step.observation[..., -5 * env.spec.options["num_prey"] :]
    prey = prey.reshape(*step.alive.shape, -1, 5)
    distance = np.where(prey[..., 4], np.linalg.norm(prey[..., :2], axis=-1), np.inf)
    offset = np.take_along_axis(prey[..., :2], distance.argmin(-1)[..., None, None], 2)[:, :, 0]
    return offset / np.maximum(np.abs(offset).max(-1, keepdims=True), 1e-9)


@pytest.mark.parametrize(
    ("name", "policy", "expected", "tolerance"),
    [
        ("pursuit-3v1", "random", 0.206, 0.012),
        ("pursuit-3v2", "random", 0.043, 0.006),
        ("pursuit-4v2", "random", 0.0, 0.0003),
        ("pursuit-3v1", "chase", 0.983, 0.006),
        ("pursuit-3v2", "chase", 0.869, 0.012),
        ("pursuit-4v2", "chase", 0.20, 0.015),
    ],
)
def test_simple_policies_score_as_in_an_independent_prototype(
    client, name, policy, expected, tolerance
):
    with client.make(name, num_envs=20_000, seed=0, autoreset=False, fields=()) as env:
        step, wins = env.reset(), 0
        while step.alive.any():
            step = env.step(
                env.sample_actions() if policy == "random" else chase_nearest(env, step)
            )
            wins += step.info["won"].sum()
    assert wins / 20_000 == pytest.approx(expected, abs=tolerance)


def test_only_the_last_catch_pays():
    env = local("pursuit-3v2")
    place(env, (0, 0), (2, 2), (-2, 2), (0.149, 0), (2.151, 2), (5, 5), (6, 6))
    outcome = advance(env)
    assert not outcome.reward.any()
    assert not outcome.terminated[0]
    assert observe(env)[0, -10:-5].tolist() == [0] * 5
    assert observe(env)[0, -1] == 1

    env.memory["bodies"][0, 4] = (2.149, 2, 0, 0)
    outcome = advance(env)
    assert outcome.reward.tolist() == [[5, 5, 5]]
    assert outcome.terminated[0]
    assert (outcome.info["won"][0], outcome.info["length"][0]) == (1, 2)


def test_4v2_takes_two_predators_at_once():
    env = local("pursuit-4v2")
    place(env, (0.14, 0), (-0.14, 0), (3.14, 3), (9, 9), (0, 0), (3, 3), (5, 5), (6, 6))
    advance(env)
    assert env.memory["present"][0, 4:6].tolist() == [0, 1]


def test_the_training_aids_pay_for_catching_and_closing_in():
    env = local("pursuit-4v2", catch_reward=1.0, approach_reward=10.0)
    # Three predators are nearest to the first prey, but the third is needed at the second.
    place(env, (0.14, 0), (-0.14, 0), (1, 0), (3, 5), (0, 0), (3, 0), (7, 7), (8, 8))
    env.memory["bodies"][0, 2, 2] = 1
    # It moves 0.1, and what it looks ahead shrinks from 0.15 by the damping of a quarter.
    closer = 0.1 - 0.15 / 4
    np.testing.assert_allclose(advance(env).reward, [[1, 1, 10 * closer, 0]], atol=1e-4)


def test_a_caught_prey_pushes_nobody():
    env = local("pursuit-3v2")
    place(env, (0, 0), (2, 2), (-2, 2), (0.01, 0), (4, 4), (5, 5), (6, 6))
    env.memory["present"][0, 3] = 0
    advance(env)
    assert env.memory["bodies"][0, 0].tolist() == [0, 0, 0, 0]


def test_prey_flee_from_the_nearest_predator():
    env = local("pursuit-3v1", prey="flee")
    place(env, (2, 0), (-0.3, -0.4), (0, 3), (0, 0), (5, 5), (6, 6))
    advance(env)
    np.testing.assert_allclose(env.memory["bodies"][0, 3, 2:], [0.4 * 0.6, 0.4 * 0.8], rtol=1e-6)


def test_bodies_on_one_spot_stay_finite():
    env = local("pursuit-3v2", prey="flee")
    place(env, *[(0, 0)] * 7)
    advance(env)
    assert np.isfinite(env.memory["bodies"]).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 0, 1, 1, 7, 7, 4, 4, 3, 0, 0, 2, 5, 0, 0, 0, 1, 0, 1, 0, 0, 1]),
        ({"order": "nearest"}, [0, 0, 1, 1, 4, 4, 7, 7, 0, 2, 3, 0, 0, 1, 0, 0, 1, 5, 0, 0, 0, 1]),
        ({"observation": "paper"}, [0, 0, 1, 1, 3, 0, 0, 2, 5, 0, 0, 0, 0, 1, 0, 0]),
    ],
)
def test_observation_layouts(options, expected):
    env = local("pursuit-3v2", **options)
    place(env, (1, 1), (4, 1), (1, 3), (6, 1), (1, 2), (8, 8), (5, 5))
    assert observe(env)[0].tolist() == expected


def test_the_picture_has_y_upwards():
    env = local("pursuit-3v1")
    place(env, (1, 1), (1, 0.5), (1, 0), (-1, -1), (0, 0), (0, 0))
    image = np.asarray(env.render(0, 270))
    # The 270 pixels show 2.5 units in 237, between a caption of 17 and a legend of 16.
    assert image[41, 235].tolist() == [214, 69, 65]
    assert image[230, 37].tolist() == [46, 150, 96]


@pytest.mark.parametrize(
    "options", [{}, {"order": "nearest", "observation": "paper", "approach_reward": 1}]
)
def test_predators_meet_the_same_game_when_the_script_plays_the_prey_as_agents(client, options):
    options = options | {"capture_radius": 0.3, "num_obstacles": 1, "max_steps": 8}
    with (
        client.make("pursuit-3v2", 64, 3, prey="flee", **options) as usual,
        client.make("pursuit-3v2", 64, 3, prey="agents", **options) as both,
    ):
        predators, prey = (TeamView(both.spec, team) for team in both.spec.opposing_teams)
        for field in ("agents", "observation_parts", "state_parts", "state_size", "infos"):
            assert getattr(predators.spec, field) == getattr(usual.spec, field)
        flee, step, wins = FleeingPrey(prey.spec), both.reset(), 0
        usual.reset()
        for _ in range(24):
            forces = usual.sample_actions()
            actions = {"predators": forces, "prey": flee(prey.step(step))}
            step, expected = both.step(join_actions(both.spec, actions)), usual.step(forces)
            seen = predators.step(step)
            for field in ("observation", "state", "reward", "final_observation", "terminated"):
                np.testing.assert_allclose(
                    getattr(seen, field), getattr(expected, field), atol=1e-3
                )
            np.testing.assert_equal(seen.info, expected.info)
            np.testing.assert_equal(step.info["won/prey"] > 0, expected.truncated)
            wins += seen.info["won"].sum()
        assert wins > 0


@pytest.mark.parametrize(
    ("order", "predators"),
    [("fixed", [2, 0, 0, 0, 0, 1, 0, 0]), ("nearest", [0, 1, 0, 0, 2, 0, 0, 0])],
)
def test_what_a_prey_observes(order, predators):
    env = local("pursuit-3v2", prey="agents", num_predators=2, num_obstacles=1, order=order)
    place(env, (3, 1), (1, 2), (1, 1), (0, -1), (5, 5))
    own, obstacle, other_prey = [0, 0, 1, 1], [4, 4], [-1, -2, 1]
    assert observe(env)[2].tolist() == [*own, *obstacle, *other_prey, *predators, 0]
    env.memory["present"][0, 3] = 0
    assert observe(env)[2].tolist() == [*own, *obstacle, 0, 0, 0, *predators, 0]
    assert not observe(env)[3].any()


def test_a_prey_pays_once_when_it_is_caught_and_leaves():
    env = local("pursuit-3v2", prey="agents", num_predators=1, num_obstacles=0)
    place(env, (0, 0), (0.14, 0), (3, 0))
    first = advance(env, [(0, 0), (0, 0), (0, -1)])
    assert first.reward.tolist() == [[0, -5, 0]]
    assert env.alive(np.arange(1)).tolist() == [[True, False, True]]
    assert env.memory["bodies"][0, 2].tolist() == pytest.approx([3, 0, 0, -0.4])
    place(env, (0, 0), (0.14, 0), (0, 0.14))
    last = advance(env)
    assert last.reward.tolist() == [[5, 0, -5]]
    assert (last.info["won/predators"], last.info["won/prey"]) == (1, 0)


def test_the_fleeing_script_plays_only_prey(client):
    with pytest.raises(InvalidArgumentError, match="plays the team 'prey'"):
        FleeingPrey(client.describe("pursuit-3v1"))
