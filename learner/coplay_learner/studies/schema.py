"""The keys of a study file."""

from typing import Annotated, Any, Literal

from pydantic import Field

from coplay.validation import Options

Seeds = list[Annotated[int, Field(ge=0, lt=2**63)]]


REPORT_KEYS = {"metrics", "goal", "threshold", "budgets", "labels", "curves", "rates"}
"""These keys say how to show a comparison, whichever of its arms are shown."""


class ConstantPlayer(Options):
    """A reference player whose agents all take one action."""

    constant: int | list[float]
    """The number of a discrete action, or a continuous action as a list. An agent whose mask
    forbids it takes its first legal one."""


class OutsideFigures(Options):
    """Results that were measured elsewhere, such as in a paper."""

    source: str = Field(min_length=1)
    """Where the figures come from, such as a paper's table. The report shows this text."""
    values: dict[str, float] | float
    """A figure for each comparison that has one, by the comparison's name, or one number for
    all."""
    metric: str = ""
    """The metric that they are figures of. By default, the study's first."""


class ComparisonFile(Options):
    """The keys of one comparison, as the user wrote them."""

    description: str = ""
    """Text for the report, which says what is compared."""
    base: str = ""
    """The preset or config file that every arm starts from. A path is relative to the study's
    file."""
    set: dict[str, Any] = Field({})
    """Config keys for every arm. They override those of `base`."""
    arms: dict[str, dict[str, Any]] = Field({})
    """The settings to compare, by name, each with config keys that override `set`. An arm may also
    have its own `base`, `grid`, `search` and `predicted`."""
    run: dict[str, Any] = Field({})
    """The arms that run in this comparison, by default all. Each has its steps, or a table of
    config keys that override its own."""
    grid: dict[str, Any] = Field({})
    """A list of values for each of some config keys. Each arm runs every combination, and these
    values override all others."""
    seeds: int | Seeds = 5
    """The seeds on which each arm runs: a list, or a count from 0."""
    metrics: list[str] = Field([])
    """What to compare: "return", or `info` keys such as "won". By default, the first `info` key."""
    rates: list[str] | None = None
    """The metrics that can only be from 0 to 1, which get a rate's interval in place of Student's
    t. By default, each metric but a return whose values are all from 0 to 1."""
    goal: Literal["max", "min"] = "max"
    """Whether higher ("max") or lower ("min") is better, for the first metric."""
    threshold: float | None = None
    """The level of the first metric that counts as having learnt. By default, 90% of the way from
    untrained to the best arm or, in a sweep, halfway between its lowest and highest mean."""
    sweep: str = ""
    """A numeric key of the `grid`. The report draws each arm's result against it, and finds where
    that line crosses the `threshold`."""
    bisect: int = Field(0, ge=0, le=30)
    """After its grid, a sweep halves the gap in which each line crosses the `threshold` this many
    times. The grid can then be just two ends."""
    predicted: float | None = None
    """The value of the swept key at which your theory says that a line crosses the `threshold`. The
    report shows it beside the measured one."""
    budgets: list[Annotated[int, Field(ge=0)]] = Field([])
    """Numbers of steps at which the report also shows every seed, from the first evaluation at or
    after each."""
    references: dict[str, str | ConstantPlayer] = Field({})
    """Players that do not learn, by name, each of which is evaluated once as the first arm is. A
    player is "random", a built-in script, an action's name, "package.module:function" or `{
    constant = ACTION }`."""
    outside: dict[str, OutsideFigures] = Field({})
    """Figures that were measured elsewhere, by name, which the report shows beside the
    references."""
    labels: dict[str, str] = Field({})
    """What figures and tables call a metric or the swept key. By default, the key in plain
    words."""
    curves: Literal["evaluation", "training"] = "evaluation"
    """Whether learning curves show each "evaluation", or the mean of the "training" episodes
    between evaluations."""
    search: dict[str, Any] = Field({})
    """A list or a range `{ low, high, log }` for each of some config keys. Each arm is tuned over
    them at random, and its best trial then runs on `seeds`."""
    trials: int = Field(8, ge=1, le=1000)
    """How many different settings each arm tries from its `search`."""
    tuning_seeds: Seeds = Field([1000], min_length=1)
    """The seeds on which each trial runs. None may be among `seeds`."""
    unequal_tuning: bool = False
    """Allows a study in which only some arms have a `search`, or tuned arms differ in their steps.
    The report then says what was unequal."""
    select: Literal["final", "curve"] = "final"
    """Whether the best trial has the best "final" result, or the best mean over its "curve"."""


class StudyFile(ComparisonFile):
    """The keys of a whole study file."""

    comparisons: dict[str, ComparisonFile] = Field({})
    """Several comparisons in one report, by name, such as one for each task. Each may have any of
    the other keys, whose top-level values are its defaults."""
