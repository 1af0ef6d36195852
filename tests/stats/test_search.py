import numpy as np

from skipjax.stats.search import two_stage_search
from skipjax.topology import Mask, Topology
from skipjax.topology.space import GraphSpace

RESIDUAL = Topology.parse("residual", 12)
SPACE = GraphSpace(Topology.parse("dense", 12), RESIDUAL)
GOOD = {(1, 6), (3, 11), (7, 9)}


def planted(graphs):
    return [0.02 * len(graph.skips) - len(GOOD & set(graph.skips)) for graph in graphs]


def test_it_finds_planted_skips_and_beats_as_many_random_trials():
    found = two_stage_search(SPACE, planted, planted, trials=96, finalists=3)
    assert (len(found.short), len(found.full)) == (96, 3)
    assert set(next(iter(found.full)).skips) >= GOOD
    assert min(found.full.values()) < min(planted(SPACE.draw(np.random.default_rng(1), ())[:96]))


def test_a_larger_search_repeats_a_smaller_one_and_both_start_from_the_given_graphs():
    first = [Topology.parse("unet", 12)]
    small, large = (
        list(two_stage_search(SPACE, planted, planted, trials, 1, first=first).short) for trials in (20, 40)
    )
    assert (large[:20], small[:1]) == (small, first)


def test_the_full_trials_decide_and_failures_come_last():
    def short(graphs):
        return [np.inf if len(graph.skips) > 12 else len(graph.skips) for graph in graphs]

    found = two_stage_search(SPACE, short, lambda graphs: -np.arange(len(graphs)), 32, 3)
    assert list(found.full.values()) == [-2, -1, 0]
    assert np.isfinite(short(found.full)).all()


def test_a_small_space_is_tried_in_full_but_for_the_baseline():
    found = two_stage_search(
        GraphSpace(Mask("11-1"), Mask("11-1")), *[lambda masks: [sum(m.kept) for m in masks]] * 2, 100, 50
    )
    assert set(found.short) == set(found.full) == set(Mask.all((2, 1))) - {Mask("11-1")}


def test_the_shortest_path_counts_blocks():
    graphs = [Topology.parse(name, 12) for name in ("none", "residual", "2>9", "1>4,3>10")]
    assert SPACE.features(graphs)[:, -1].tolist() == [10, 0, 3, 3]
