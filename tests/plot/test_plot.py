"""Pictures: what is drawn where, and in which colour."""

import io
import sys

import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.figure import Figure

import sparsearr as sa
from tests.support.processes import run_python

POINTS = np.array([[0.0, 0, 0], [4, 0, 1], [0, 3, 2], [4, 3, 3]])
GREY = [0.72] * 3


def marks(figure, panel=0):
    """The positions and colours of a panel's marks, in the order drawn."""
    (collection,) = figure.axes[panel].collections
    return np.asarray(collection.get_offsets()), collection.get_facecolors()[:, :3]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def note(figure):
    return figure.axes[0].texts[0].get_text()


def pixels(figure):
    file = io.BytesIO()
    figure.savefig(file, format="rgba", dpi=40)
    return np.frombuffer(file.getvalue(), np.uint8).reshape(-1, int(40 * figure.get_figwidth()), 4)[..., :3]


def test_matplotlib_is_imported_on_first_use_and_pyplot_is_not():
    run_python("""
        import sys
        import sparsearr as sa
        assert "matplotlib" not in sys.modules
        sa.plot.draw([[0, 0, 0]], view="3d")
        assert "matplotlib" in sys.modules and "matplotlib.pyplot" not in sys.modules
    """)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.split(".")[0] == "matplotlib"]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        sa.plot.draw(POINTS)


def test_show_goes_through_pyplot(monkeypatch):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    shown = []
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    assert [sa.plot.draw(POINTS, show=True)] == shown
    pyplot.close(*shown)


def test_a_tensor_is_drawn_at_its_centres_with_the_highest_last(device):
    x = device.tensor([[0, 0, 5], [2, 1, -1]], [10.0, 20.0], voxel_size=0.5, origin=(770_000, 6_277_000, 0))
    figure = sa.plot.draw(x)
    positions, colors = marks(figure)
    assert positions.tolist() == [[770_001.25, 6_277_000.75], [770_000.25, 6_277_000.25]]
    np.testing.assert_allclose(colors, colormaps["viridis"]([1.0, 0.0])[:, :3])
    figure.draw_without_rendering()
    assert all(text.get_text().startswith("627") for text in figure.axes[0].get_yticklabels())
    labelled = sa.plot.draw(device.put(POINTS), device.put([1, 1, 0, 0]))
    assert legend(labelled) == ["0", "1"]


def test_labels_get_their_names_and_colours():
    figure = sa.plot.draw(POINTS, [6, -1, 2, 9], names={2: "ground", 6: "roof", 7: "absent"}, colors={6: "r"})
    assert legend(figure) == ["ground", "roof", "9", "no label"]
    _, colors = marks(figure)
    assert colors[:2].tolist() == [[1, 0, 0], GREY]
    assert [list(patch.get_facecolor()[:3]) for patch in figure.legends[0].get_patches()] == [
        colors[row].tolist() for row in (2, 0, 3, 1)
    ]


def test_many_integers_are_a_quantity_unless_called_labels():
    points = np.random.default_rng(0).random((30, 2))
    assert not sa.plot.draw(points, np.arange(30)).legends
    assert legend(sa.plot.draw(points, np.arange(30), by="label"))[-2:] == ["18", "and 11 more"]


def test_compare_shares_colours_and_takes_logits():
    logits = np.eye(3)[[2, 2, 1, 1]]
    figure = sa.plot.compare(POINTS, logits, [0, 2, 1, 0], names=["a", "b", "c"])
    assert [ax.get_title() for ax in figure.axes] == ["Prediction", "Truth"]
    assert legend(figure) == ["a", "b", "c"]
    assert (marks(figure, 0)[1] == marks(figure, 1)[1]).all(axis=1).tolist() == [False, True, True, False]

    figure = sa.plot.compare(POINTS, [0.0, 1, 2, 3], [3.0, 4, 5, 6])
    assert marks(figure, 0)[1][3].tolist() == marks(figure, 1)[1][0].tolist()


def test_an_embedding_puts_its_widest_direction_in_red():
    wide, narrow = np.array([[-9.0, -9, 9, 9], [-1, 1, -1, 1]])
    _, colors = marks(sa.plot.draw(POINTS, np.column_stack([narrow, wide, wide, np.ones(4)])))
    expected = np.column_stack([0.5 + wide / 20, 0.5 + 0.45 * narrow, np.full(4, 0.5)])
    np.testing.assert_allclose(colors, expected)


@pytest.mark.parametrize("full", [1, 255, 65535])
def test_rgb_of_any_depth(full):
    np.testing.assert_array_equal(marks(sa.plot.draw(POINTS, np.eye(4, 3) * full, by="rgb"))[1], np.eye(4, 3))


@pytest.mark.parametrize("by", ["value", "label", "embedding", "rgb"])
def test_nan_points_are_left_out_and_nan_values_are_grey(by):
    points, values = POINTS.copy(), np.eye(4, 3, dtype=np.float16)
    points[0, 2], values[1, 0] = np.nan, np.nan
    positions, colors = marks(sa.plot.draw(points, values, by=by))
    assert positions.tolist() == POINTS[1:, :2].tolist()
    assert (colors == GREY).all(axis=1).tolist() == [True, False, False]


def test_thinning_repeats_and_keeps_rows_together():
    points = np.random.default_rng(0).random((5000, 2))
    first, second = (sa.plot.draw(points, points[:, 0] > 0.5, colors=["k", "w"], max_points=99) for _ in "ab")
    positions, colors = marks(first)
    assert len(positions) == 99 and note(first) == "99 of 5,000 points"
    np.testing.assert_array_equal(positions, marks(second)[0])
    np.testing.assert_array_equal(colors[:, 0], positions[:, 0] > 0.5)


def test_one_batch_entry_is_drawn():
    grid = sa.Grid([[0, 0], [1, 1], [2, 2]], [0, 2, 0])
    assert marks(sa.plot.draw(grid))[0].tolist() == [[0.5, 0.5], [2.5, 2.5]]
    figure = sa.plot.draw(grid, entry=2)
    assert marks(figure)[0].tolist() == [[1.5, 1.5]] and note(figure) == "entry 2 of 3"


def test_other_numbers_of_axes():
    assert marks(sa.plot.draw(sa.SparseTensor([[0], [3]], [7.0, 8.0])))[0].tolist() == [[0.5, 7], [3.5, 8]]
    figure = sa.plot.draw(sa.SparseTensor([[1, 2, 3, 4]], [1.0]))
    assert marks(figure)[0].tolist() == [[1.5, 2.5]] and note(figure) == "the first 3 of 4 axes"


@pytest.mark.parametrize("view", ["top", "3d"])
def test_empty_input_says_so(view):
    empty = sa.SparseTensor(np.zeros((0, 3), int), np.zeros((0, 4)))
    for figure in sa.plot.draw([], view=view), sa.plot.draw(empty, view=view, names=["a"]):
        assert note(figure) == "nothing to draw" and pixels(figure).min() < 255


@pytest.mark.parametrize("view", ["top", "3d"])
@pytest.mark.parametrize("size", [(80, 80, 10), (0.01, 0.02, 0.02), (5, 5)])
def test_a_cloud_fills_its_picture_wherever_it_is(view, size):
    points = np.random.default_rng(0).random((2000, len(size))) * size + 6_000_000
    image = pixels(sa.plot.draw(points, np.zeros(2000, int), colors=["#ff0000"], view=view)).astype(int)
    red = image[..., 0] - image[..., 1] > 80
    assert red.mean() > 0.08 and not red[0].any() and not red[:, [0, -1]].any()


def test_drawing_on_given_axes():
    figure = Figure()
    flat, solid = figure.add_subplot(121), figure.add_subplot(122, projection="3d")
    assert sa.plot.draw(POINTS, [0, 0, 1, 1], ax=flat) is figure and flat.get_legend()
    assert sa.plot.draw(POINTS, view="3d", ax=solid) is figure and len(solid.collections) == 1
    with pytest.raises(ValueError, match="go together"):
        sa.plot.draw(POINTS, ax=solid)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"x": [1, 2, 3]}, ValueError, "points of shape"),
        ({"values": [1, 2]}, ValueError, "2 rows, but 4"),
        ({"values": list("abcd")}, TypeError, "values must hold"),
        ({"values": [0.5] * 4, "by": "label"}, ValueError, "labels must be integers"),
        ({"by": "rgb"}, ValueError, "needs 3 channels"),
        ({"by": "colour"}, ValueError, "by must be one of"),
        ({"by": "value", "names": ["a"]}, ValueError, "names are for labels"),
        ({"names": "abc"}, TypeError, "list or a dictionary"),
        ({"colors": ["r"]}, TypeError, "colour map"),
        ({"view": "side"}, ValueError, "view must be one of"),
        ({"entry": 1}, ValueError, "entry must be from 0 to 0"),
        ({"max_points": 0}, ValueError, "max_points must be"),
        ({"ax": 1}, TypeError, "one matplotlib Axes"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        sa.plot.draw(**{"x": POINTS} | options)


def test_values_on_other_sites_are_refused():
    x, y = sa.SparseTensor([[0, 0]], [1.0]), sa.SparseTensor([[0, 1]], [1.0])
    with pytest.raises(ValueError, match="x and truth"):
        sa.plot.compare(x, x, y)


def test_a_repr_says_what_a_tensor_holds():
    x = sa.SparseTensor([[0, 1], [2, 3]], np.ones((2, 5), np.float32), [0, 1], voxel_size=0.5)
    assert repr(x) == (
        "<SparseTensor: 5 float32 channels, 2 sites, 2-D unbounded, batch_size=2, voxel_size=0.5, cpu>"
    )
