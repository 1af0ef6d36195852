import dataclasses

import numpy as np

from skipjax.measures import summarise
from skipjax.plots import correlation, filter_figure


def images(figure):
    return [image for axes in figure.axes for image in axes.images]


def test_undefined_pairs_are_blank_and_the_second_panel_is_relative_to_chance():
    summary = summarise({"a": {"kernel": np.eye(2)}, "b": {"kernel": np.eye(3)}})
    R, chance = np.array([[0.2, 0], [0, 0.3]]), np.array([[0.1, np.nan], [np.nan, 0.3]])
    figure = correlation(dataclasses.replace(summary, R=R, chance=chance))
    assert [image.get_array().tolist() for image in images(figure)] == [
        [[0.2, None], [None, 0.3]],
        [[2, None], [None, 1]],
    ]


def test_networks_share_one_colour_scale():
    figure = filter_figure(
        {
            "plain": {"a": np.full((2, 3), 0.6), "b": np.full((1, 3), np.nan)},
            "decorrelated": {"a": np.full((2, 3), 0.2)},
        }
    )
    assert [image.get_clim() for image in images(figure)] == [(0.2, 0.6)] * 3
