import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skipjax.errors import SkipjaxError
from skipjax.topology import Mask, Topology


def test_there_are_64_graphs_with_names_that_read_back():
    graphs = Topology.all()
    assert len(set(graphs)) == len({graph.name for graph in graphs}) == 64
    assert [Topology.parse(graph.name) for graph in graphs] == list(graphs)


def test_each_of_the_26_names_counts_the_skips_leaving_each_state():
    assert len(set(Topology.named())) == 26
    for graph in Topology.named():
        assert ",".join(map(str, graph.adjacency().sum(axis=1)[:3])) == graph.name[:5]


@pytest.mark.parametrize(
    ("name", "into"),
    [
        ("1,0,0(3)", {4: {1}}),
        ("0,1,0(2)", {4: {2}}),
        ("1,1,1(5)", {3: {2}, 4: {1, 3}}),
        ("2,1,1(4)", {2: {1}, 4: {1, 2, 3}}),
        ("1,2,1(2)", {3: {1, 2}, 4: {2, 3}}),
        ("2,2,1(2)", {2: {1}, 3: {2}, 4: {1, 2, 3}}),
    ],
)
def test_names_mean_the_papers_sets(name, into):
    assert set(Topology.parse(name).skips) == {(source, target) for target in into for source in into[target]}


def test_spellings_of_one_graph_are_equal():
    assert Topology.parse("0,0,0(1)") == Topology.parse("0, 0, 0") == Topology.parse("none") == Topology()
    assert Topology.parse("3,2,1(1)").name == "3,2,1"
    assert Topology.parse("1 > 4").name == "1,0,0(3)"
    assert Topology([[2, 4], [1, 3]]).name == "1>3,2>4"
    with pytest.raises(dataclasses.FrozenInstanceError):
        Topology().depth = 6


@given(st.data(), st.integers(3, 14))
def test_any_depth_survives_its_name_and_its_matrix(data, depth):
    graph = Topology(
        data.draw(st.sets(st.sampled_from(list(itertools.combinations(range(1, depth), 2)) or [(1, 2)]))), depth
    )
    assert Topology.parse(graph.name, depth) == graph
    assert hash(Topology.from_adjacency(graph.adjacency())) == hash(graph)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Topology.parse("3>2"), "3>2 is impossible"),
        (lambda: Topology.parse("1>5"), "numbered 1 to 4"),
        (lambda: Topology.parse("0>2"), "impossible"),
        (lambda: Topology.parse("1,0,0"), r"1,0,0\(1\) and 1,0,0\(2\)"),
        (lambda: Topology.parse("0,0,0", 6), "unknown topology"),
        (lambda: Topology.from_adjacency(np.eye(4)), "1>1 is impossible"),
        (lambda: Topology.from_adjacency([[0, 2], [0, 0]]), "0s and 1s"),
        (lambda: Topology.all(40), "past the limit"),
        (lambda: Mask("11-12"), "mask of 0s and 1s"),
    ],
)
def test_impossible_graphs_are_refused(make, message):
    with pytest.raises(SkipjaxError, match=message):
        make()


def test_resnet18_has_256_masks():
    assert len(set(Mask.all((2, 2, 2, 2)))) == 256
    assert Mask("01-1").kept == (False, True, True)
