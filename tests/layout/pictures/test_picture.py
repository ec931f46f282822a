from xml.etree import ElementTree

import pytest

import mpishard as ms
from mpishard.layout.pictures.picture import drawn_dims, edges, label_lines, picture_of

MESH = ms.Mesh((2, 4), ("x", "y"))
SVG = "{http://www.w3.org/2000/svg}"
html = ms.Sharding._repr_html_


def picture(shape, *axes, mesh=MESH, **options):
    layout = ms.Sharding(mesh, *axes, **options)._layout(shape)
    return picture_of(layout, drawn_dims(layout))


def labels(drawn, panel=0):
    return [[tile.label for tile in row] for row in drawn.panels[panel].tiles]


@pytest.mark.parametrize(
    ("shape", "axes", "options", "wanted"),
    [
        ((8, 8), ("x", "y"), {}, [["0", "1", "2", "3"], ["4", "5", "6", "7"]]),
        ((8, 8), (None, "x"), {}, [["0-3", "4-7"]]),
        ((8,), ("y",), {}, [["0,4", "1,5", "2,6", "3,7"]]),
        ((8,), (("y", "x"),), {}, [list("04152637")]),
        ((), (), {}, [["0-7"]]),
        ((8,), ("y",), {"partial": "x"}, [["0 + 4", "1 + 5", "2 + 6", "3 + 7"]]),
        ((), (), {"partial": "x", "reduction": "max"}, [["0-3 max 4-7"]]),
        ((), (), {"partial": ("x", "y")}, [["0 + ... + 7"]]),
    ],
)
def test_tiles_name_their_ranks(shape, axes, options, wanted):
    assert labels(picture(shape, *axes, **options)) == wanted


def test_empty_blocks_are_listed_and_not_drawn():
    drawn = picture((10,), "y", cuts=[0, 1, 1, 7, 10])
    assert labels(drawn) == [["0,4", "2,6", "3,7"]]
    assert edges(drawn.columns) == [0, 1, 7, 10]
    assert drawn.notes == ["replicated over x", "ranks with empty blocks: 1,5"]
    assert picture((0, 4), "x").notes == ["the array has no elements"]


def test_further_dimensions_are_slices():
    drawn = picture((4, 9, 4), "a", None, "b", mesh=ms.Mesh((2, 2), ("a", "b")))
    assert [panel.title for panel in drawn.panels] == ["[:, 0:9, :]"]
    cube = picture((16, 16, 16), *"abc", mesh=ms.Mesh((16, 16, 16), tuple("abc")))
    assert [panel.title for panel in cube.panels] == [f"[:, :, {n}:{n + 1}]" for n in range(4)]
    assert labels(cube, 1)[0] == ["1", "17", "33", "49", "65", "81", "...", "241"]
    assert labels(cube, 1)[-1][-1] == "4081"
    assert "the first 4 of 16 slices are drawn" in cube.notes


def test_a_rank_keeps_its_colour():
    grid, line = picture((8, 8), "x", "y"), picture((8,), ("x", "y"))
    colours = [tile.colour for row in grid.panels[0].tiles for tile in row]
    assert colours == [tile.colour for tile in line.panels[0].tiles[0]]
    assert len(set(colours)) == 8


def test_labels_are_never_cut_within_a_number():
    assert label_lines("100,200 + 300,400", 9, 2) == ["100,200 +", "300,400"]
    assert label_lines("100,200 + 300,400", 9, 1) == ["100,.."]
    assert label_lines("1000-2000", 7, 3) == ["1000,.."]


def test_html_has_blocks_in_proportion():
    page = ElementTree.fromstring(html(ms.Sharding(MESH, None, "x", cuts=[0, 10, 40])))
    assert [rect.get("width") for rect in page.iter(SVG + "rect")] == ["110", "330"]
    assert [title.text for title in page.iter(SVG + "title")] == ["0-3", "4-7"]
    assert "for example, shape (4, 40)" in "".join(page.itertext())


@pytest.mark.parametrize(
    ("sharding", "shape"),
    [
        (ms.Sharding(MESH), ()),
        (ms.Sharding(MESH, "x", "y"), (8, 8)),
        (ms.Sharding(MESH, "y", cuts=5, halo=(0, 1)), (20, 8)),
    ],
)
def test_a_sharding_alone_gets_a_shape_that_fits(sharding, shape):
    assert html(sharding).replace("for example, ", "") == html(sharding, shape)


def test_axis_names_stay_text():
    name = "<b>&</b>"
    page = ElementTree.fromstring(html(ms.Sharding(ms.Mesh((2, 2), (name, "y")), "y"), (4,)))
    assert f"replicated over {name}" in "".join(page.itertext())
    assert not list(page.iter("b"))


def test_html_is_small_for_thousands_of_ranks():
    assert len(html(ms.Sharding(ms.Mesh((64, 64), ("x", "y")), "x", "y"))) < 20_000
