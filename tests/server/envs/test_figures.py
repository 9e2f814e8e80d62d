"""A picture's figures are where it draws things, and are what the agents observe and aim at."""

import numpy as np
import pytest

from coplay.specs import split


def offset(first, second):
    """Returns the way from one figure to another, with y upwards."""
    return np.array([second.x - first.x, first.y - second.y])


def rows_of(spec, step, agent, figures):
    """Yields each row of an agent's observation, by column, with the figure that it is to show."""
    layout = spec.team_layouts.get(spec.agents[agent].team) or spec
    parts = split(
        step.observation[0, agent][: sum(n * size for _, n, size in layout.observation_parts)],
        layout.observation_parts,
    )
    for part, listed in figures[agent].rows.items():
        for row, index in zip(parts[part], listed.indices, strict=False):
            yield part, dict(zip(layout.meaning.columns[part], row, strict=True)), figures[index]


def charge(env, step):
    """Walks towards the enemy, and attacks whatever can be attacked. East is 4 in every view."""
    mask = step.action_mask
    last_legal = mask.shape[-1] - 1 - mask[..., ::-1].argmax(axis=-1)
    return np.where((last_legal < 6) & mask[..., 4], 4, last_legal)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": "nearest"},
        {"observation": "entities"},
        {"opponent": "agents"},
        {"opponent": "agents", "observation": "entities"},
    ],
    ids=str,
)
def test_a_battles_rows_show_the_units_that_their_figures_name(client, options):
    checked = set()
    with client.make("battle-MMM", 1, 3, autoreset=False, options=options) as env:
        step = env.reset()
        for _ in range(14):
            step = env.step(charge(env, step))
            _, figures = env.render_with_figures(size=32)
            for agent in np.flatnonzero(step.alive[0]):
                me = figures[agent]
                assert me.name == env.spec.agents[agent].name
                for part, row, other in rows_of(env.spec, step, agent, figures):
                    if row.get("distance"):
                        # SMAC counts in sights, of 9 cells, and the view in 8 cells or in 4.
                        cells = {"targets": 8, "others": 4}.get(part, 9) * row["distance"]
                        distance = 9 * np.linalg.norm(offset(me, other)) / me.sight
                        assert distance == pytest.approx(cells, abs=0.01)
                        checked.add((env.spec.agents[agent].team, part))
    assert len(checked) == 2 * len(env.spec.teams)


@pytest.mark.parametrize("observation", ["smac", "entities"])
@pytest.mark.parametrize("agent", [0, 5], ids=["ally", "mirrored enemy"])
def test_a_unit_walks_the_way_that_its_gesture_points(client, observation, agent):
    options = {"opponent": "agents", "observation": observation}
    with client.make("battle-2s3z", 1, 0, options=options) as env:
        for move in range(2, 6):
            env.reset()
            before = env.render_with_figures(size=32)[1]
            env.step([[move if own == agent else 1 for own in range(10)]])
            after = env.render_with_figures(size=32)[1]
            # A unit of the other side stands still, whatever the picture's scale does.
            still = 9 - agent
            walked = offset(after[still], after[agent]) / after[agent].sight
            walked -= offset(before[still], before[agent]) / before[agent].sight
            gesture = before[agent].choices[move]
            assert np.dot(walked, [gesture.dx, -gesture.dy]) > 0.5 * np.linalg.norm(walked) > 0


def test_an_attack_aims_at_the_unit_in_its_row_and_a_heal_at_an_ally(client):
    with client.make("battle-MMM2", 1, 0, order="nearest") as env:
        env.reset()
        figures = env.render_with_figures(size=32)[1]
    by_name = {figure.name: figure for figure in figures}
    assert len(by_name) == 22
    assert "enemy_marine_7" in by_name
    marine, medivac = by_name["marine_0"], by_name["medivac_0"]
    assert [each.target for each in marine.choices[6:]] == marine.rows["enemies"].indices
    assert (medivac.choices[7].verb, marine.choices[7].verb) == ("heal", "attack")
    assert not figures[medivac.choices[7].target].name.startswith("enemy")


def test_every_living_unit_is_drawn_at_its_figure_and_nothing_covers_it(client):
    corners = {"ally_start": [[3, 29]], "enemy_start": [[29, 3]]}
    with client.make("battle-protoss_5_vs_5", 1, 0, reflect_chance=None, options=corners) as env:
        env.reset()
        image, figures = env.render_with_figures(size=1024)
    for figure in figures:
        x, y, half = (round(1024 * share) for share in (figure.x, figure.y, 0.7 * figure.radius))
        red, _, blue = np.median(image[y - half : y + half, x - half : x + half], axis=(0, 1))
        assert (red - blue if figure.name.startswith("enemy") else blue - red) > 60


@pytest.mark.parametrize("options", [{}, {"order": "nearest", "prey": "agents"}], ids=str)
def test_pursuits_rows_show_the_bodies_that_their_figures_name(client, options):
    with client.make("pursuit-3v2", 1, 1, options=options) as env:
        step = env.reset()
        figures = env.render_with_figures(size=32)[1]
    scale, checked = figures[0].radius / 0.075, 0
    for agent in range(env.spec.num_agents):
        assert figures[agent].name == env.spec.agents[agent].name
        for part, row, other in rows_of(env.spec, step, agent, figures):
            if part != "self":
                seen = offset(figures[agent], other) / scale
                assert seen == pytest.approx([row["dx"], row["dy"]], abs=1e-4)
                checked += 1
    assert checked == 6 * env.spec.num_agents


def test_a_player_pays_into_the_pot_that_it_observes(client):
    with client.make("public-goods", groups=2, observe="pot") as env:
        env.reset()
        figures = env.render_with_figures(size=32)[1]
    player = figures[7]
    assert (player.name, figures[player.choices[1].target].name) == ("player_7", "pot_1")
    assert player.rows["cooperation"].indices == [player.choices[1].target]
