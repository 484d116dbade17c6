"""A process's S3 client, and a quick way to many small ranges."""

import base64
import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from tabero_lake.errors import LakeError

Range = tuple[str, int, int]  # a URL, an offset and a length
_CONNECTIONS = 64
_SIGNED_SECONDS, _MOST_SIGNED = 300, 2**14  # S3 takes a signature for 15 minutes


def connection() -> tuple[int, str | None]:
    return os.getpid(), os.environ.get("AWS_ENDPOINT_URL")


@cache
def s3_filesystem(process: int, endpoint: str | None) -> Any:
    """One per process: its connections do not survive a fork."""
    try:
        import s3fs
        from aiobotocore.session import AioSession  # type: ignore[import-untyped]
        from fsspec.asyn import reset_lock
    except ImportError:
        raise LakeError("an s3:// root needs the s3 extra: run pip install '.[s3]' in the checkout") from None
    # fsspec 2025.3.0, the latest that Hugging Face's datasets 3 allows, would wait for its parent's I/O thread.
    os.register_at_fork(after_in_child=reset_lock)
    session = AioSession()
    session.register("before-parameter-build.s3.PutObject", _add_md5)
    # Cached listings would hide other writers.
    # Reading one object in several requests would first ask for its size, and ours overlap anyway.
    options = {
        "use_listings_cache": False,
        "max_concurrency": 1,
        # Cloudflare R2 refuses an upload that has botocore's checksum beside our MD5.
        "config_kwargs": {
            "max_pool_connections": _CONNECTIONS,
            "request_checksum_calculation": "when_required",
        },
    }
    return s3fs.S3FileSystem(session=session, skip_instance_cache=True, **options)


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    """Without it, SeaweedFS empties an object when a writer dies between a request's headers and its body."""
    content = hashlib.md5(params.get("Body", b""), usedforsecurity=False)
    params["ContentMD5"] = base64.b64encode(content.digest()).decode()


def quick_ranges(ranges: Sequence[Range]) -> list[bytes | None]:
    """The client takes longer over a request than a JPEG takes to decode. So one signature serves all ranges of a file,
    on the client's own connections. One that fails is None, and is left to the client, which retries and explains."""
    s3 = s3_filesystem(*connection())
    from fsspec.asyn import sync

    return sync(s3.loop, _fetched, s3, ranges) if ranges else []


async def _fetched(s3: Any, ranges: Sequence[Range]) -> list[bytes | None]:
    import asyncio

    from botocore.awsrequest import AWSRequest

    known = _signatures(*connection(), int(time.time()) // _SIGNED_SECONDS)

    async def fetch(client: Any, file: str, offset: int, length: int) -> bytes | None:
        bucket, key = file.removeprefix("s3://").split("/", 1)
        if bucket in known or not length:
            return None
        with suppress(Exception):
            url, headers = signed = known.get(file) or await _signed(s3, client, bucket, key)
            if len(known) < _MOST_SIGNED:
                known[file] = signed
            request = AWSRequest("GET", url, headers | {"Range": f"bytes={offset}-{offset + length - 1}"})
            answer = await client._endpoint.http_session.send(request.prepare())
            if answer.status_code == 206:
                return await answer.content
            if answer.status_code < 404:  # as from another region
                known[bucket] = None
        return None

    with suppress(Exception):
        client = await s3.set_session()
        return await asyncio.gather(*(fetch(client, *each) for each in ranges))
    return [None] * len(ranges)


async def _signed(s3: Any, client: Any, bucket: str, key: str) -> tuple[str, dict[str, str]]:
    """The object's URL and headers. A signature in the URL would end up in the logs of servers and proxies."""
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest

    link = await client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})
    request, credentials = AWSRequest("GET", link.partition("?")[0]), await s3.session.get_credentials()
    S3SigV4Auth(await credentials.get_frozen_credentials(), "s3", client.meta.region_name).add_auth(request)
    return str(request.url), dict(request.headers.items())


@lru_cache(maxsize=1)
def _signatures(process: int, endpoint: str | None, period: int) -> dict[str, Any]:
    """By URL. A bucket that has refused one stands there too, until the period ends."""
    return {}
