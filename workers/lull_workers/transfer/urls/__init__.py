"""Downloads and uploads through fsspec. `client.py` retries, and each scheme has a `Store`."""
