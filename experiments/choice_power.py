"""The level and the power of `skipjax.stats.choose`, by simulation.

    python experiments/choice_power.py > OUT.csv

One of 9 candidates leads the rest by `lead` standard deviations of their noise. Its own noise is `spread` times theirs.
"""

import numpy as np

from skipjax.stats import choose

CANDIDATES, TRIALS = 9, 2000
LEADS_AND_SPREADS = [(0, 1), (0, 2), (0, 5), (2, 1), (4, 1)]


def facts(choice, means):
    gain = means[1] - means[choice.best]
    is_within = means[choice.recommended] <= choice.shortfall
    return 0 in choice.tied, len(choice.tied), choice.gain.low <= gain <= choice.gain.high, is_within


print("seeds,lead,spread,true best is tied,mean tied,gain covered,recommendation within its limit")
for seeds in (3, 5, 10):
    for lead, spread in LEADS_AND_SPREADS:
        is_rest, generator = np.arange(CANDIDATES) > 0, np.random.default_rng(1)
        means, noise = lead * is_rest, np.where(is_rest, 1, spread)
        tables = means[:, None] + noise[:, None] * generator.normal(size=(TRIALS, CANDIDATES, seeds))
        found = [facts(choose(dict(enumerate(table)), baseline=1), means) for table in tables]
        print(seeds, lead, spread, *np.mean(found, axis=0).round(3), sep=",", flush=True)
