"""`s3:` URLs. Only the job's own keys are used, and without any the request is anonymous."""

import mimetypes
import os
import ssl
from typing import Any
from urllib.parse import urlsplit

from aiobotocore.session import AioSession
from botocore.exceptions import ClientError, ParamValidationError
from s3fs import S3FileSystem

from lull_formats.transfer.urls import S3Object
from lull_workers.transfer.urls.store import CHUNK, Draft, Failure, Progress, Store, network_failure

_PART_BYTES, _MOST_PARTS = 8 * 2**20, 10_000
_PASSING_CODES = ("RequestTimeout", "SlowDown", "PreconditionFailed")
_CONFIG = {
    "retries": {"total_max_attempts": 1},  # the client retries, and has its own time limit
    "connect_timeout": None,
    "read_timeout": None,
    # Servers other than Amazon's may not know its newer checksums.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}


class S3Store(Store):
    async def prepare(self) -> None:
        # The worker's own keys and settings are not the job's, and no cloud is asked for any.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            os.environ[name] = os.devnull
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        mimetypes.init()
        self._session = AioSession()
        self._servers: dict[tuple[str, str], Any] = {}
        unused = {"aws_access_key_id": "-", "aws_secret_access_key": "-"}
        async with self._session.create_client("s3", "us-east-1", **unused):
            pass  # which has read botocore's data files, and has sent nothing

    def _server_of(self, wanted: S3Object) -> Any:
        given = self.variables.get
        endpoint = given("AWS_ENDPOINT_URL_S3") or given("AWS_ENDPOINT_URL") or ""
        if wanted.host and wanted.host != urlsplit(endpoint).netloc:
            endpoint = f"https://{wanted.host}"
        region = wanted.region or given("AWS_REGION") or given("AWS_DEFAULT_REGION") or "us-east-1"
        if (endpoint, region) not in self._servers:
            own_file = self.authorities("AWS_CA_BUNDLE", "SSL_CERT_FILE")[1]
            trusted = own_file or ssl.get_default_verify_paths().cafile or True
            files = S3FileSystem(
                anon=not (given("AWS_ACCESS_KEY_ID") and given("AWS_SECRET_ACCESS_KEY")),
                key=given("AWS_ACCESS_KEY_ID"),
                secret=given("AWS_SECRET_ACCESS_KEY"),
                token=given("AWS_SESSION_TOKEN") or None,
                endpoint_url=endpoint or None,
                client_kwargs={"region_name": region, "verify": trusted},
                config_kwargs=_CONFIG | ({"s3": {"addressing_style": "path"}} if endpoint else {}),
                session=self._session,
                max_concurrency=1,  # each part that is on its way takes its size in memory
                asynchronous=True,
                skip_instance_cache=True,
            )
            files.retries = 1
            self._servers[endpoint, region] = files
        return self._servers[endpoint, region]

    async def get(self, url: str, draft: Draft, progress: Progress) -> None:
        """s3fs's own download would join the halves of an object that was replaced meanwhile."""
        wanted = S3Object.at(url)
        rest = {}
        if draft.can_resume:
            rest = {"Range": f"bytes={draft.size}-", "IfMatch": draft.version}
        client = await self._server_of(wanted).set_session()
        try:
            answer = await client.get_object(Bucket=wanted.bucket, Key=wanted.key, **rest)
        except ClientError:
            draft.restart(None)
            raise
        async with (body := answer["Body"]):
            if not (rest and answer.get("ContentRange")):
                draft.restart(answer.get("ContentLength"), answer.get("ETag", ""))
            while chunk := await body.read(CHUNK):
                progress.relative_update(draft.write(chunk))

    async def put(self, path: str, url: str, progress: Progress) -> None:
        wanted, part = S3Object.at(url), max(_PART_BYTES, os.path.getsize(path) // _MOST_PARTS + 1)
        if not wanted.key:
            raise Failure("it names a bucket. End it with / or with the file's name")
        target = f"{wanted.bucket}/{wanted.key}"
        await self._server_of(wanted)._put_file(path, target, callback=progress, chunksize=part)

    async def remove(self, url: str) -> None:
        client = await self._server_of(wanted := S3Object.at(url)).set_session()
        await client.delete_object(Bucket=wanted.bucket, Key=wanted.key)

    def failure_of(self, error: Exception) -> Failure:
        cause = error if isinstance(error, ClientError) else error.__cause__ or error
        if isinstance(cause, ClientError):
            code = str(cause.response.get("Error", {}).get("Code", ""))[:60]
            status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            if status == 403 and not self.variables.get("AWS_ACCESS_KEY_ID"):
                code += ". Give aws_access_key_id_file and aws_secret_access_key_file"
            failure = Failure.of_status(status, "" if code.isdecimal() else code)
            failure.is_passing |= code in _PASSING_CODES
            return failure
        if isinstance(cause, ParamValidationError | ValueError) and not isinstance(cause, OSError):
            return Failure("its bucket, its region or its endpoint is not valid")
        return network_failure(error)

    async def close(self) -> None:
        for files in self._servers.values():
            if files._s3:
                await files._s3.close()
