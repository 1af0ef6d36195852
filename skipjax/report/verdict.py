"""Which topology to use, in sentences. The last one is the recommendation."""

import math

from skipjax._common.wording import counted, number, some, with_interval
from skipjax.analysis import Standing, Verdict
from skipjax.report.scores import format_of, spoken, under
from skipjax.stats import MOST_SEEDS, Estimate
from skipjax.store import WINNER, SearchRecord

_MOST_NAMED = 6


def _listed(standings: list[Standing]) -> str:
    names = (f"{one.name} (no skips)" if one.cell.entry.skips == 0 else one.name for one in standings)
    return some(names, _MOST_NAMED, "; ")


def setting_of(standing: Standing) -> str:
    """What a study must say to train it as it was trained here."""
    entry = standing.cell.entry
    others = {key.removeprefix("training."): value for key, value in standing.rates.items()}
    values = {"rate": entry.rate, "merge": entry.merge} | others
    return ", ".join(f"{key}={value}" for key, value in values.items() if value is not None)


def _in_full(standing: Standing) -> str:
    graph = standing.cell.entry.graph
    is_veiled = graph is not None and graph.is_residual and "residual" not in standing.name
    kind = "plain residual" if is_veiled else "no skips" if standing.cell.entry.skips == 0 else ""
    details = ", ".join(filter(None, [kind, setting_of(standing)]))
    return f"{standing.name} ({details})" if details else standing.name


def failures_of(standing: Standing) -> str:
    return ", ".join(f"{count} {failure}" for failure, count in standing.failures.items())


def _scored(standing: Standing, verdict: Verdict) -> str:
    return number(standing.scores[verdict.split].value, format_of(verdict.score))


def _gain(gain: Estimate, score: str) -> str:
    return with_interval(gain, f"+{format_of(score)}")


def _unchosen(verdict: Verdict) -> str:
    ordered = sorted(verdict.standings, key=lambda standing: standing.scores[verdict.split].value)
    low, high = (f"{_scored(standing, verdict)} for {standing.name}" for standing in (ordered[0], ordered[-1]))
    return (
        f"The {spoken(verdict.metric)} runs from {low} to {high}. These are test figures, so no topology is chosen: "
        'the lowest of them is partly luck. For a choice, set data.validation_size = "auto" in the study.'
    )


def _what_helps(verdict: Verdict, rivals: list[Standing]) -> str:
    needs = sorted(standing.more_seeds for standing in rivals if standing.more_seeds)
    if not needs:
        seeds = f"Even {MOST_SEEDS:,} more seeds would not separate them."
    else:
        which = "them all" if len(needs) == len(rivals) else f"{len(needs)} of them"
        seeds = f"More seeds needed to separate {which}: about {needs[-1]}."
    advice = {
        "examples": f"More {verdict.split} examples would help more than more seeds.",
        "seeds": f"More seeds would help more than more {verdict.split} examples.",
        None: "The luck of the examples is not counted; sweep again to count it, which trains nothing.",
    }
    return f"{seeds} {advice[verdict.helps]}"


def _ties(verdict: Verdict) -> str:
    rivals = [standing for standing in verdict.standings[1:] if standing.tied]
    if not rivals:
        return "Every other topology is ruled out."
    if verdict.seeds == 1:
        return "One seed rules out nothing; run three or more."
    return f"Tied with it, so possibly as good: {_listed(rivals)}. {_what_helps(verdict, rivals)}"


def _over_the_baseline(verdict: Verdict) -> str:
    if verdict.baseline is None:
        return 'For its gain over a baseline, add "residual" to the topologies, or set `baseline`.'
    if verdict.baseline is verdict.standings[0] or not verdict.gain:
        return "That is the baseline."
    on_test = f", and on test data {_gain(verdict.test_gain, verdict.score)}" if verdict.test_gain else ""
    return f"Its gain over the baseline, {verdict.baseline.name}, is {_gain(verdict.gain, verdict.score)}{on_test}."


def _best(verdict: Verdict) -> str:
    best = verdict.standings[0]
    criterion = f"highest {spoken(verdict.metric)}" if verdict.prefers_highest else spoken(verdict.metric)
    return f"Best by {criterion}: {_in_full(best)}, with {_scored(best, verdict)}."


def _searched(verdict: Verdict, search: SearchRecord) -> str:
    winner, baseline = sorted(verdict.standings, key=lambda standing: standing is verdict.baseline)
    outcome = "The search beat" if verdict.standings[0] is winner else "Nothing beat"
    among = f", the best of {some(search.rivals)}" if len(search.rivals) > 1 else ""
    assert verdict.gain is not None
    more = f" More {'test examples' if verdict.helps == 'examples' else 'fresh seeds'} would narrow that most."
    return (
        f"{outcome} the baseline, {baseline.name}{among}. The winner among {len(search.trials)} graphs has "
        f"{spoken(verdict.metric)} {_scored(winner, verdict)} against {_scored(baseline, verdict)} on "
        f"{verdict.seeds} fresh seeds, a gain of {_gain(verdict.gain, verdict.score)}."
    ) + (more if verdict.helps and winner.tied and baseline.tied else "")


def _failures(verdict: Verdict) -> str:
    failing = [f"{one.name}, {failures_of(one)} of {verdict.seeds}" for one in verdict.standings if one.failures]
    return f"Failed runs count as chance: {some(failing, _MOST_NAMED, '; ')}." if failing else ""


def fairness(verdict: Verdict, search: SearchRecord | None) -> str:
    if unsettled := [standing for standing in verdict.standings if standing.untried_rates]:
        rates = " and ".join(map(str, sorted({rate for standing in unsettled for rate in standing.untried_rates})))
        if any(standing.rates.get("training.rate") for standing in unsettled):
            fix = f"Add {rates} to training.rate"
        elif search:
            fix = "Raise search.budget"
        else:
            fix = f"Try {rates} as well, under [vary] training.rate"
        return f"This is not yet fair: the best rate is at the end of those tried for {_listed(unsettled)}. {fix}."
    entries = [standing.cell.entry for standing in verdict.standings]
    is_fixed = [entry.rate and "training.rate" not in entry.settings and not entry.tuned_rate for entry in entries]
    if all(is_fixed):
        return "All were trained at one rate, which may suit some better than others; tuning finds each its own."
    return ""


def _amount(value: float, score: str) -> str:
    """Rounded up, since it is a limit."""
    if format_of(score).endswith("%"):
        return f"{math.ceil(1000 * value) / 10:g} points"
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{math.ceil(value / unit) * unit:.2g} in {spoken(score)}"


def _why_alone(choice: Standing, verdict: Verdict) -> str:
    """A rival is also ruled out for failing more often, even if its score is not clearly worse."""
    rivals = "the baseline" if choice.topology == WINNER else "the rest"
    fails_more = [
        rival.failures.total() > choice.failures.total() for rival in verdict.standings if rival is not choice
    ]
    if all(fails_more):
        return f"it fails less often than {rivals}"
    return "the rest score clearly worse or fail more often" if any(fails_more) else f"it clearly beats {rivals}"


def recommendation(verdict: Verdict) -> str:
    """What to do, in one sentence."""
    choice, best, baseline = verdict.recommended, verdict.standings[0], verdict.baseline
    if choice is None:
        return "Use none of these yet: none does better than guessing, so check the data, the model and the length."
    if verdict.seeds == 1:
        return f"{'Keep' if choice is baseline else 'Use'} {_in_full(choice)} for now: one seed cannot say more."
    is_alone = sum(standing.tied for standing in verdict.standings) == 1
    if is_alone or choice.topology == WINNER:
        advice = f"{'Keep' if choice is baseline else 'Use'} {_in_full(choice)}: {_why_alone(choice, verdict)}"
    elif choice is baseline:
        advice = f"Keep {_in_full(choice)}: nothing clearly beats it"
    else:
        others = counted(sum(standing.tied for standing in verdict.standings), "topology", "topologies")
        place = "the best" if choice is best else "among the cheapest"
        advice = f"Use {_in_full(choice)}: it is {place} of the {others} that tie"
    if verdict.shortfall > 0:
        return (
            f"{advice}, and with probability 0.95 it is within {_amount(verdict.shortfall, verdict.score)} of the best."
        )
    return f"{advice}."


def finding(verdict: Verdict, search: SearchRecord | None) -> str:
    if not verdict.chosen:
        sentences = [_unchosen(verdict), _failures(verdict)]
    elif verdict.recommended is None:
        sentences = [fairness(verdict, search), recommendation(verdict)]
    else:
        ties = "" if search else _ties(verdict)
        sentences = [
            in_brief(verdict, search),
            ties,
            _failures(verdict),
            fairness(verdict, search),
            recommendation(verdict),
        ]
    said = " ".join(filter(None, sentences))
    return under(verdict.setting, said)


def under_its_setting(verdict: Verdict) -> str:
    return under(verdict.setting, recommendation(verdict))


def in_brief(verdict: Verdict, search: SearchRecord | None) -> str:
    """Who came first, and by how much."""
    if verdict.recommended is None:
        return ""
    return _searched(verdict, search) if search else f"{_best(verdict)} {_over_the_baseline(verdict)}"
