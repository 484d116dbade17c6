"""S3 servers that lose answers, deny deletions, or treat conditional writes in their own way."""

import http.client
import os
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tabero_lake import Lake, LakeError
from tabero_lake.runtime.location import S3Location
from tests.recorders import frame_number, write_tabero
from tests.resilience.scenarios import few_fields
from tests.resilience.servers import LOOPBACK
from tests.store.small import recording, values

pytestmark = pytest.mark.slow


def refusal(status, code):
    return status, [], f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


@pytest.fixture
def proxy(s3, monkeypatch):
    """Stands before the real server. Set `answer` to a function of a request and of the call that passes it on."""
    rule = SimpleNamespace(answer=lambda request, forward: forward())
    server_address = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    rule.server_port = int(server_address.rsplit(":", 1)[1])

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def serve(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward():
                with closing(http.client.HTTPConnection(server_address)) as connection:
                    connection.request(self.command, self.path, content, dict(self.headers))
                    response = connection.getresponse()
                    return response.status, response.getheaders(), response.read()

            status, headers, body = rule.answer(self, forward)
            headers = {name: value for name, value in headers if name != "Transfer-Encoding"}
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{LOOPBACK}:{server.server_port}")
        yield rule
        server.shutdown()


def objects(s3, prefix):
    return [key for key, found in s3.find(prefix, detail=True).items() if found["type"] == "file"]


def is_commit(request):
    return request.command == "PUT" and request.path.endswith("/catalog.yaml")


def test_a_commit_whose_answer_is_lost_succeeds_though_others_have_moved_on(proxy, s3_root, tmp_path):
    lake = Lake(s3_root, workers=1)

    def held(request, forward):
        if not is_commit(request):
            return forward()
        proxy.answer = lambda request, forward: forward()
        forward()
        lake.ingest(write_tabero(tmp_path / "later", task=1, seed=1, edit=few_fields), "soft")
        lake.gc(older_than=0)
        return refusal(500, "InternalError")

    proxy.answer = held
    report = lake.ingest(write_tabero(tmp_path / "in", videos=["agentview_rgb"], edit=few_fields), "soft")

    assert (report.version, len(lake["soft"]), lake.verify(sources=True).problems) == (1, 4, ())


@pytest.mark.parametrize("lands", ["at once", "after the job has ended"])
def test_a_job_that_gets_no_answer_deletes_nothing(s3_root, tmp_path, monkeypatch, lands):
    lake, swap, delayed = Lake(s3_root, workers=1), S3Location.swap, []
    lake.ingest(recording(tmp_path, 1), "a")

    def unanswered(*arguments):
        swap(*arguments) if lands == "at once" else delayed.append(arguments)
        raise LakeError("cannot reach the server")

    monkeypatch.setattr(S3Location, "swap", unanswered)
    if lands == "at once":
        lake.ingest(recording(tmp_path, 2), "a")
    else:
        with pytest.raises(LakeError, match="cannot reach"):
            lake.ingest(recording(tmp_path, 2), "a")
        assert swap(*delayed[0])
    assert (values(lake.select()), lake.verify().problems) == ([1, 2], ())


def test_a_late_write_that_breaks_off_before_its_body_spoils_nothing(proxy, s3, s3_root, tmp_path):
    """A worker that was cut off may still have such a request open, after another has done its task."""
    heads, lake = [], Lake(s3_root, workers=1)

    def noting(request, forward):
        if request.command == "PUT" and ("/actions/c." in request.path or "/videos/" in request.path):
            heads.append(
                "".join(
                    [
                        f"{request.requestline}\r\n",
                        *map("%s: %s\r\n".__mod__, request.headers.items()),
                        "\r\n",
                    ]
                )
            )
        return forward()

    proxy.answer = noting
    lake.ingest(write_tabero(tmp_path / "in", lengths=[5], videos=["agentview_rgb"], edit=few_fields), "soft")
    for head in heads:
        with socket.create_connection((LOOPBACK, proxy.server_port)) as connection:
            connection.sendall(head.encode())
            connection.shutdown(socket.SHUT_WR)
            connection.makefile("rb").read()
    assert (len(heads), lake.verify().problems) == (2, ())

    s3.pipe_file(s3.glob(f"{s3_root}/lake/soft/*/data.zarr/actions/c.*")[0], b"")
    with pytest.raises(LakeError, match="is corrupt"):
        lake.select()[0]["actions"]


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
@pytest.mark.parametrize(
    "reaction", [(200, [], b""), refusal(501, "NotImplemented")], ids=["ignored", "unknown"]
)
def test_a_server_without_conditional_writes_is_refused_before_anything_is_written(
    proxy, s3, s3_root, tmp_path, header, reaction
):
    def careless(request, forward):
        answer = forward()
        return (
            reaction
            if request.command == "PUT" and header in request.headers and answer[0] == 412
            else answer
        )

    proxy.answer = careless
    with pytest.raises(LakeError, match="does not honour conditional writes"):
        Lake(s3_root, workers=1).ingest(recording(tmp_path, 1), "a")
    assert objects(s3, s3_root) == []


def test_a_server_that_matches_tags_only_without_quotes_takes_commits(proxy, s3_root, tmp_path):
    proxy.answer = lambda request, forward: (
        refusal(412, "PreconditionFailed") if '"' in request.headers.get("If-Match", "") else forward()
    )
    lake = Lake(s3_root, workers=1)
    for value in (1, 2):
        lake.ingest(recording(tmp_path, value), "a")
    assert values(lake.select()) == [1, 2]


def test_denied_deletions_fail_aloud_and_a_later_gc_frees_the_space(proxy, s3, s3_root, tmp_path, cli):
    lake = Lake(s3_root, workers=1)
    lake.ingest(recording(tmp_path, 1), "a")
    proxy.answer = lambda request, forward: (
        refusal(403, "AccessDenied") if request.command in ("DELETE", "POST") else forward()
    )

    ran = cli("rm", "a", "--yes", "--root", s3_root)

    assert (ran.exit_code, "denied the deletion" in ran.stderr) == (1, True)
    proxy.answer = lambda request, forward: forward()
    lake.gc(older_than=0)
    assert objects(s3, f"{s3_root}/lake/a") == []


def test_a_root_that_looks_like_a_pattern_touches_no_other(s3, s3_root, tmp_path):
    Lake(f"{s3_root}/run1", workers=1).ingest(recording(tmp_path, 1), "a")
    keys = s3.find(f"{s3_root}/run1")
    for key in keys:
        s3.cp_file(key, key.replace("/run1/", "/run[12]/"))
    Lake(f"{s3_root}/run[12]").remove("a")
    assert (s3.find(f"{s3_root}/run1"), objects(s3, f"{s3_root}/run[12]/lake/a")) == (keys, [])


CAMERA = "signal.camera.agentview_rgb"


@pytest.fixture
def filmed(proxy, s3_root, tmp_path):
    lake = Lake(f"{s3_root}/a+b&é", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=(5, 6), rigid=True, videos=["agentview_rgb"]), "soft")
    return lake.select("soft")


def numbers(samples, indices):
    return [frame_number(picture) for picture in samples[indices][CAMERA]]


def is_quick(request):
    """Such a request's signature serves any range of its file. It is never in the URL, which servers log."""
    assert "?" not in request.path
    return ";range;" not in request.headers["Authorization"] and "Range" in request.headers


def test_a_cached_picture_takes_one_request_and_a_video_one_for_all_its_frames(proxy, filmed):
    cached, plain = (filmed.samples({CAMERA: 0}, image_size=(32, 48), cached=each) for each in (True, False))
    asked = []
    proxy.answer = lambda request, forward: asked.append(is_quick(request)) or forward()
    assert (numbers(cached, [1, 5]), asked) == ([1, 0], [True] * 4)  # with each file's entries
    asked.clear()
    assert (numbers(cached, [10, 3, 7, 3]), asked) == ([5, 3, 2, 3], [True] * 3)
    asked.clear()
    assert (numbers(plain, [10, 3, 7, 3]), len(asked)) == ([5, 3, 2, 3], 2)


@pytest.mark.parametrize("cached", [False, True])
def test_the_requests_of_a_batch_overlap(proxy, filmed, cached):
    samples = filmed.samples({CAMERA: 0, "video.agentview_rgb": 0}, image_size=(32, 48), cached=cached)
    together = threading.Barrier(4, timeout=20)

    def answer(request, forward):
        together.wait()
        return forward()

    proxy.answer = answer
    assert numbers(samples, [1, 7]) == [1, 2] and not together.broken


@pytest.mark.parametrize(("status", "again"), [(403, False), (301, False), (503, True)])
def test_a_refused_quick_request_is_left_to_the_client(proxy, filmed, monkeypatch, status, again):
    monkeypatch.setattr("tabero_lake.runtime.s3.time", SimpleNamespace(time=lambda: 0))  # no period ends
    samples, quick = filmed.samples({CAMERA: 0}, image_size=(32, 48), cached=True), []
    proxy.answer = lambda request, forward: (
        quick.append(request) or refusal(status, "Refused") if is_quick(request) else forward()
    )
    assert numbers(samples, [10, 3]) == [5, 3]
    quick.clear()
    assert (numbers(samples, [0, 6]), bool(quick)) == ([0, 1], again)


@pytest.mark.parametrize("fault", ["gone", "cut", "emptied", "flipped"])
@pytest.mark.parametrize("read_before", [False, True])
def test_damage_to_the_cache_is_never_shown_as_a_picture(s3, s3_root, filmed, fault, read_before):
    samples = filmed.samples({CAMERA: 0}, image_size=(32, 48), cached=True)
    numbers(samples, [0] * read_before)
    (key,) = (key for key in s3.find(s3_root) if key.endswith("/0.jpegs"))
    sound = s3.cat_file(key)
    changed = {"cut": sound[:-9], "emptied": b"", "flipped": sound[:-9] + bytes([sound[-9] ^ 1]) + sound[-8:]}
    s3.rm_file(key) if fault == "gone" else s3.pipe_file(key, changed[fault])
    with pytest.raises(LakeError, match=r"0\.jpegs of the picture cache is missing or corrupt"):
        samples[4]
