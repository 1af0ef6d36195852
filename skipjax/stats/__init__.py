"""How well a measure predicts, which candidate is best, and how often a classifier errs. NumPy and SciPy only."""

from skipjax.stats.association import Association, associate, is_clear, kendall_tau, paired_difference, split_half
from skipjax.stats.choice import MOST_SEEDS, Choice, Contest, choose, choose_on_examples
from skipjax.stats.conditional import Conditional, Design
from skipjax.stats.effects import FEWEST_GRAPHS, marginal_effects
from skipjax.stats.estimate import Estimate, ends
from skipjax.stats.labelled import Errors
from skipjax.stats.luck import by_unit, mean_of_table
from skipjax.stats.partial import partial_spearman
from skipjax.stats.pool import Pool
from skipjax.stats.ranking import Ranking, rank_table
from skipjax.stats.rows import mean_interval
from skipjax.stats.scaling import FEWEST_FOR_A_LAW, BaselineLaw, Course, course_of, line_weights
from skipjax.stats.search import two_stage_search
from skipjax.stats.selection import GROUP_SPLITS, SEED_SPLITS, Selection, held_out_selection
from skipjax.stats.spread import spread_ratio
from skipjax.stats.tuning import FEWEST_RUNS_FOR_FULL_TRIALS, MOST_RUNS, SHORT_SHARE, Ladder, Probe, Score
from skipjax.stats.units import FEWEST, Units

__all__ = [
    "Association",
    "Choice",
    "Conditional",
    "Design",
    "Errors",
    "Estimate",
    "Pool",
    "Ranking",
    "associate",
    "choose",
    "choose_on_examples",
    "mean_interval",
    "paired_difference",
    "rank_table",
    "split_half",
]
# For skipjax's other packages only.
__all__ += [
    "FEWEST",
    "FEWEST_FOR_A_LAW",
    "FEWEST_GRAPHS",
    "FEWEST_RUNS_FOR_FULL_TRIALS",
    "GROUP_SPLITS",
    "MOST_RUNS",
    "MOST_SEEDS",
    "SEED_SPLITS",
    "SHORT_SHARE",
    "BaselineLaw",
    "Contest",
    "Course",
    "Ladder",
    "Probe",
    "Score",
    "Selection",
    "Units",
    "by_unit",
    "course_of",
    "ends",
    "held_out_selection",
    "is_clear",
    "kendall_tau",
    "line_weights",
    "marginal_effects",
    "mean_of_table",
    "partial_spearman",
    "spread_ratio",
    "two_stage_search",
]
