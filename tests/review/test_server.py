import http.client
import io
import json
import uuid
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from PIL import Image

from tabero_lake import LakeError
from tests.inside import track
from tests.recorders import frame_number, write_tabero


def ask(review, name, body=None, /, *, headers=None, token=None, **query):
    address = urlsplit(review.url)
    connection = http.client.HTTPConnection(address.netloc)
    path = f"{address.path if token is None else token}{name}?{urlencode(query)}"
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers or {})
    response = connection.getresponse()
    data = response.read()
    connection.close()
    return response.status, json.loads(data) if response.getheader(
        "content-type"
    ) == "application/json" else data


def change(lake, position, values, seen):
    episode = lake.select()[position]
    return {
        "key": uuid.uuid4().hex,
        "collection": episode.collection,
        "id": episode.id,
        "revision": track(episode).revision,
        "values": values,
        "seen": seen,
    }


def test_nothing_is_served_without_the_token_or_to_another_site(lake, review):
    assert urlsplit(review.url).hostname == "127.0.0.1"
    assert ask(review, "")[0] == ask(review, "api/list", headers={"Host": "localhost:9000"})[0] == 200
    for token in ("/", "/" + "0" * 32 + "/", urlsplit(review.url).path[:-2] + "/"):
        assert {ask(review, name, token=token)[0] for name in ("", "main.js", "api/list")} == {403}
    for headers in (
        {"Host": "lab.example"},
        {"Host": "127.0.0.1.lab.example"},
        {"Origin": "http://lab.example"},
        {"Origin": "null"},
    ):
        assert ask(review, "api/save", change(lake, 0, {"keep": True}, {}), headers=headers)[0] == 403
    assert ask(review, "../routes.py")[0] == 404
    assert lake.label_history().empty
    with pytest.raises(LakeError, match="choose another --port"):
        lake.review(port=urlsplit(review.url).port)


def test_the_list_filters_sorts_and_counts(lake, review):
    lake.annotate(lake.select()[:2], keep=False)
    _, page = ask(review, "api/list", where="num_frames < 100", sort="-num_frames", columns="num_frames")
    assert [row["num_frames"] for row in page["rows"]] == [30, 12, 9, 8]
    assert (page["all"], page["count"], page["reviewed"], page["kept"]) == (5, 4, 2, 0)
    assert "did you mean 'num_frames'" in ask(review, "api/list", where="num_frame > 1")[1]["error"]
    for column in ("num_frames", "d_peak"):
        _, drawn = ask(review, "api/histogram", column=column)
        values = lake.episodes()[column].dropna().to_numpy(float)
        assert drawn["counts"] == [
            int(np.sum((low <= values) & (values < high)))
            for low, high in zip(drawn["edges"], drawn["edges"][1:], strict=False)
        ]
        assert sum(drawn["counts"]) == len(values)


def test_a_save_never_overwrites_what_the_page_has_not_seen(lake, review, tmp_path):
    first = change(lake, 0, {"note": "mine"}, {"note": None})
    assert ask(review, "api/save", first) == ask(review, "api/save", first) == (200, {})
    second = change(lake, 0, {"note": "theirs"}, {"note": None})
    conflict = ask(review, "api/save", second)[1]["conflict"]
    assert conflict["seen"] == {"note": "mine"}
    lake.ingest(write_tabero(tmp_path / "more", task=1), "soft")
    assert ask(review, "api/save", second | conflict) == (200, {})
    assert lake.label_history()["value"].tolist() == ["mine", "theirs"]

    replaced = change(lake, 3, {"keep": True}, {})
    lake.ingest(write_tabero(tmp_path / "more", task=1, seed=7), "soft")
    assert ask(review, "api/save", replaced)[1]["conflict"]["revision"] != replaced["revision"]
    assert ask(review, "api/list")[1]["all"] == 7


def test_a_set_limits_the_episodes_and_shows_their_latest_labels(lake):
    lake.select("soft")[1:].freeze("two")
    with lake.review("two", port=0) as review:
        ask(review, "api/save", change(lake, 2, {"keep": True}, {}))
        assert [row["keep"] for row in ask(review, "api/list")[1]["rows"]] == [None, True]


def test_an_open_page_shows_a_correction_in_its_pictures_and_curves(lake, review):
    asked = {"collection": "soft", "id": lake.select("soft")[1].id}

    def pictures(frame):
        data, found = ask(review, "api/frames", start=frame, stop=frame + 1, **asked)[1], []
        while data:
            size = int.from_bytes(data[:4], "little")
            part, data = data[4 : 4 + size], data[4 + size :]
            found += (
                [frame_number(np.asarray(Image.open(io.BytesIO(part))))] if part[:2] == b"\xff\xd8" else []
            )
        return sorted(found)

    before = pictures(4)
    assert set(before) == {4}
    lake.name_signals("soft", {"camera.eye_in_hand_rgb": "video.eye_in_hand_rgb:lag=2"})
    lake.name_signals("soft", {"net_force": "obs.gripper_net_force:scale=0.001,offset=500"})
    assert pictures(4) == [*before[:-1], 6]
    (drawn,) = ask(review, "api/curves", name="signal.squeeze", **asked)[1]["curves"]
    np.testing.assert_allclose(drawn["y"], np.full(12, 1000), atol=0.1)
