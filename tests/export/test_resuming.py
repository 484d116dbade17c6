"""An export that was cut off goes on from its finished work, on a disk and in a bucket."""

from pathlib import Path

import pytest

from tabero_lake.errors import Conflict, LakeError, Unsupported
from tabero_lake.export import plan, staging
from tabero_lake.export.stage import Stage
from tests.export.reading import digest, files_of

KINDS = ["lerobot", "rlds", "hdf5"]


@pytest.fixture
def writes(monkeypatch):
    """The names of the files that are written. At the `limit`, the cluster is lost."""

    class Writes(list):
        limit = None

    def writing(stage, place):
        if len(log) == log.limit:
            raise LakeError("the scheduler was lost")
        log.append(place.url.rsplit("/", 2)[-2:])
        return original(stage, place)

    log, original = Writes(), Stage.writing
    monkeypatch.setattr(Stage, "writing", writing)
    monkeypatch.setattr(plan, "FILE_BYTES", 1)
    return log


def exporter(lake, kind, where="num_frames < 8"):
    options = {"lerobot": {"cameras": "agentview_rgb", "codebase_version": "v2.1"}}.get(kind, {})
    return lambda out, **more: getattr(lake, f"export_{kind}")("tabero", out, where=where, **options | more)


def cut_off(export, out, writes, limit, **options):
    writes.clear()
    writes.limit = limit
    with pytest.raises(LakeError, match="scheduler was lost"):
        export(out, **options)
    writes.clear()
    writes.limit = None


@pytest.mark.parametrize("kind", KINDS)
def test_finished_work_is_not_done_again(lake, tmp_path, writes, kind):
    export = exporter(lake, kind)
    export(tmp_path / "whole/out")
    total = len(writes)
    for limit in (total // 2, total - 1):
        out = tmp_path / str(limit) / "out"
        cut_off(export, out, writes, limit)
        assert not [path for path in files_of(out.parent) if ".partial" not in str(path)]
        export(out)
        assert files_of(out.parent) == files_of(tmp_path / "whole")
    assert not [name for _, name in writes if Path(name).suffix not in (".json", ".jsonl", ".py")]


def test_other_options_and_files_lost_to_a_power_cut_are_not_taken_up(lake, tmp_path, out, writes):
    export = exporter(lake, "lerobot")
    export(tmp_path / "whole")
    limit = len(writes) - 1
    cut_off(export, out, writes, limit, libero_turn=True)
    export(out)
    assert files_of(out) == files_of(tmp_path / "whole")
    cut_off(export, out, writes, limit, force=True)
    next(out.with_name(".out.partial").rglob("*.mp4")).write_bytes(b"")
    export(out, force=True)
    assert files_of(out) == files_of(tmp_path / "whole")
    assert sum(name.endswith(".mp4") for _, name in writes) == 1


def objects(s3, url):
    prefix = url.removeprefix("s3://") + "/"
    return {
        Path(key.removeprefix(prefix)): digest(s3.cat_file(key))
        for key in s3.find(url)
        if key.startswith(prefix)
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_bucket_gets_the_same_bytes(lake, out, writes, s3, s3_root, kind, monkeypatch):
    export = exporter(lake, kind)
    export(out)
    total = len(writes)
    cut_off(export, s3_root, writes, total - 1)
    assert all(".partial" in path.parts for path in objects(s3, s3_root))
    assert str(export(s3_root).path).startswith(s3_root)
    assert len(writes) < total / 2
    assert objects(s3, s3_root) == files_of(out)
    with pytest.raises(LakeError, match="--force"):
        export(s3_root)

    def fail(source, target, names):
        copy(source, target, names[:1])
        raise LakeError("the scheduler was lost")

    # Cut off while it takes the old export's place, it leaves nothing that a reader opens, and is finished later.
    smaller, copy = exporter(lake, kind, "num_frames = 4"), staging._copy
    with monkeypatch.context() as patch:
        patch.setattr(staging, "_copy", fail)
        cut_off(smaller, s3_root, writes, None, force=True)
    assert len([path for path in objects(s3, s3_root) if ".partial" not in path.parts]) == 1
    smaller(s3_root)
    smaller(out, force=True)
    assert objects(s3, s3_root) == files_of(out)


@pytest.mark.slow
def test_a_bucket_keeps_nothing_of_a_refusal_or_of_an_export_that_was_overtaken(lake, out, s3, s3_root):
    with pytest.raises(Unsupported, match="disagree"):
        lake.export_lerobot(["tabero", "libero"], s3_root)
    assert not objects(s3, s3_root)
    place, kind = staging.output_folder(s3_root, lake.root), staging.Kind("a test", "marker", frozenset())
    with pytest.raises(Conflict, match="taken over"), staging.staged(lake._runner, place, kind, False, "job"):
        lake.export_lerobot("eden", s3_root)
    lake.export_lerobot("eden", out)
    assert objects(s3, s3_root) == files_of(out)
