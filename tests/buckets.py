"""An S3-compatible store on loopback."""

import os
from contextlib import contextmanager
from unittest import mock

import boto3
from moto.server import ThreadedMotoServer

from tests.support import free_port


@contextmanager
def s3_bucket(name):
    """Yield a function that lists the bucket's keys, and the environment variables that reach it."""
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    settings = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        **dict.fromkeys(["AWS_ENDPOINT_URL", "MLFLOW_S3_ENDPOINT_URL"], f"http://127.0.0.1:{port}"),
    }
    server.start()
    try:
        with mock.patch.dict(os.environ, settings):
            (s3 := boto3.client("s3")).create_bucket(Bucket=name)
            yield (lambda: [one["Key"] for one in s3.list_objects_v2(Bucket=name)["Contents"]]), settings
    finally:
        server.stop()
