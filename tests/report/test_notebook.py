import html
import re

from tabero_lake import Lake
from tabero_lake.store.shards import StoredArray


def rows(display):
    cells = (re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row) for row in display.split("<tr>"))
    return [[html.unescape(re.sub(r"<[^>]*>", "", cell)) for cell in row] for row in cells]


def test_a_lake_lists_its_collections_with_their_results(judged):
    listed = rows(judged._repr_html_())
    assert ["soft", "tabero", "4", "67", "3 s", "1", "1", "3", "1", "1"] in listed
    assert ["stack", "isaaclab", "2", "18", "no rate", "1", "1", "2", "\N{EN DASH}", "0"] in listed


def test_an_empty_lake_says_what_to_do(tmp_path):
    assert "lake.ingest" in Lake(tmp_path / "nothing")._repr_html_()


def test_a_collection_lists_its_fields_without_reading_them(judged, markup, monkeypatch):
    monkeypatch.delattr(StoredArray, "read_into")
    display = judged["soft"]._repr_html_()
    assert "<script" not in display and [markup, "4"] in rows(display)
    assert ["obs.gripper_marker_motion", "(frame, 2, 2, 99, 2)", "float32"] in [
        row[:3] for row in rows(display)
    ]
    assert ["video.agentview_rgb", "(32, 48)", "4"] in rows(display)
