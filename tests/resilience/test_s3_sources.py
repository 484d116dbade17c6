"""Recordings and datasets on a real S3 server."""

import pytest

from tabero_lake import Lake, LakeError
from tests.formats.checks import assert_holds, fields_of
from tests.formats.writers import write_buffer, write_lerobot, write_maniskill, write_rlds
from tests.ingest.oracle import assert_verified
from tests.recorders import write_eden, write_tabero

pytestmark = pytest.mark.slow


def test_every_container_reads_from_s3_as_from_a_disk(s3, s3_root, tmp_path):
    home = tmp_path / "rec"
    write_tabero(home / "tabero", lengths=(4,), videos=["agentview_rgb"])
    write_eden(home / "eden" / "a.npz", lengths=(4,))
    write_lerobot(home / "lerobot", lengths=(4, 5))
    write_rlds(home / "rlds", lengths=(4,))
    write_buffer(home / "buffers" / "a.zarr", lengths=(4,))
    write_buffer(home / "buffers" / "b.zarr.zip", lengths=(4,), recorder="umi")
    write_maniskill(home / "maniskill" / "trajectory.h5", lengths=(4,))
    for file in (file for file in home.rglob("*") if file.is_file()):
        s3.pipe_file(f"{s3_root}/rec/{file.relative_to(home)}", file.read_bytes())
    local, remote = Lake(tmp_path / "local", workers=1), Lake(tmp_path / "remote", workers=1)

    expected, report = local.ingest(home), remote.ingest(f"{s3_root}/rec")

    assert report.counts() == expected.counts() and not report.refused
    assert_holds(remote, list(map(fields_of, local.select("rec"))))
    assert remote.episodes().drop(columns="source_file").equals(local.episodes().drop(columns="source_file"))
    assert_verified(remote)
    assert remote.ingest(f"{s3_root}/rec/eden/a.npz", "rec").version == 1

    write_eden(home / "eden" / "a.npz", lengths=(4, 5))
    s3.pipe_file(f"{s3_root}/rec/eden/a.npz", (home / "eden" / "a.npz").read_bytes())
    assert remote.ingest(f"{s3_root}/rec").episodes == report.episodes + 1
    with pytest.raises(LakeError, match="does not exist"):
        remote.ingest(f"{s3_root}/nothing")
