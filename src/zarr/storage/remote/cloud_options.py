"""From the `storage_options` of s3fs, gcsfs, adlfs and fsspec's HTTP to obstore's configuration.

Each function takes out of `options` what it has understood. If anything is left, or if the credentials
come from somewhere that obstore does not look, the URL is fsspec's to open.
"""

from __future__ import annotations

import configparser
import json
import os
from typing import Any
from urllib.parse import SplitResult

Options = dict[str, Any]

_S3_CLIENT_NAMES = {
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
    "endpoint_url": "endpoint",
    "region_name": "region",
}
_S3_NAMES = {
    "key": "access_key_id",
    "username": "access_key_id",
    "secret": "secret_access_key",
    "password": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint",
    "requester_pays": "request_payer",
    "anon": "skip_signature",
}
_PROFILE_NAMES = {**_S3_CLIENT_NAMES, "region": "region"}
_CREDENTIALS = ("access_key_id", "secret_access_key", "session_token")
_ROLE_VARIABLES = (
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_AZURE_NAMES = {
    **{name: name for name in ("account_name", "account_key", "tenant_id", "client_id", "client_secret")},
    "sas_token": "sas_key",
    "anon": "skip_signature",
}


class NeedsFsspec(Exception):
    """obstore cannot do what is asked. The text says what that is, and holds no secret."""


class Recipe:
    """How to make an obstore store."""

    def __init__(self, service: str, location: str, config: Options, client_options: Options) -> None:
        self.service, self.location = service, location
        self.config, self.client_options = config, client_options
        # Whether no credentials were found, so that the fsspec package, which looks further, is better.
        self.guesses_credentials = False


def _take(options: Options, names: dict[str, str]) -> Options:
    """Remove the options that have a name in obstore, and return those that are set, under that name."""
    taken = {names[name]: value for name in names if (value := options.pop(name, None))}
    if not all(isinstance(value, str | bool) for value in taken.values()):
        raise NeedsFsspec("an option that is neither text nor a boolean")
    return taken


def _take_nested(options: Options, section: str, names: dict[str, str]) -> Options:
    nested = dict(options.pop(section, None) or {})
    taken = _take(nested, names)
    options.update({f"{section}.{name}": value for name, value in nested.items()})
    return taken


def _bucket_recipe(service: str, bucket: str, url: SplitResult, config: Options, endpoint: str) -> Recipe:
    if url.query or url.fragment or not bucket or "@" in bucket:
        raise NeedsFsspec("a URL that is more than a bucket and a path")
    if prefix := url.path.strip("/"):
        config["prefix"] = prefix
    return Recipe(service, bucket, config, {"allow_http": True} if endpoint.startswith("http://") else {})


def _aws_profile(name: str) -> dict[str, str] | None:
    """The settings of a profile in the AWS command line's two files, or None if neither has it."""
    profile = None
    for variable, default, section in (
        ("AWS_CONFIG_FILE", "~/.aws/config", name if name == "default" else f"profile {name}"),
        ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", name),
    ):
        parser = configparser.RawConfigParser()
        try:
            parser.read(os.path.expanduser(os.environ.get(variable, default)))
        except (configparser.Error, UnicodeError):
            raise NeedsFsspec(f"the file {default}, as it is written") from None
        if parser.has_section(section):
            profile = {**(profile or {}), **parser[section]}
    return profile


def for_s3(url: SplitResult, options: Options) -> Recipe:
    """As in boto, options come before environment variables, and those before a profile."""
    environ = os.environ
    config = {**_take_nested(options, "client_kwargs", _S3_CLIENT_NAMES), **_take(options, _S3_NAMES)}
    if options.get("use_ssl") is True:
        del options["use_ssl"]
    asked = options.pop("profile", None)
    name = asked or environ.get("AWS_PROFILE") or environ.get("AWS_DEFAULT_PROFILE")
    profile = _aws_profile(name or "default")
    if (name and profile is None) or "AWS_CA_BUNDLE" in environ:
        raise NeedsFsspec("AWS_CA_BUNDLE" if "AWS_CA_BUNDLE" in environ else f"the unknown profile {name!r}")
    profile = {key: value for key, value in (profile or {}).items() if key not in ("output", "cli_pager")}
    stored = _take(profile, _PROFILE_NAMES)
    if config.get("skip_signature"):
        config = {key: value for key, value in config.items() if key not in _CREDENTIALS}
    elif "access_key_id" not in config and (asked or "AWS_ACCESS_KEY_ID" not in environ):
        if profile:
            raise NeedsFsspec(f"the AWS profile's {', '.join(profile)}")
        config = {key: stored[key] for key in _CREDENTIALS if key in stored} | config
        no_instance = environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
        if "access_key_id" not in config and no_instance and not any(map(environ.get, _ROLE_VARIABLES)):
            # obstore does not know that variable, and would ask the instance all the same.
            raise PermissionError(
                f"There are no credentials for s3://{url.netloc}. Pass storage_options with 'key' and "
                "'secret' or, for public data, {'anon': True}."
            )
    if "access_key_id" in config and "session_token" not in config and "AWS_SESSION_TOKEN" in environ:
        raise NeedsFsspec("a key of its own beside AWS_SESSION_TOKEN")
    for key, variables in (
        ("endpoint", ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")),
        ("region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
    ):
        if value := next(
            filter(None, (config.get(key), *map(environ.get, variables), stored.get(key))), None
        ):
            config[key] = value.rstrip("/")
    return _bucket_recipe("S3Store", url.netloc, url, config, config.get("endpoint", ""))


def for_gcs(url: SplitResult, options: Options) -> Recipe:
    """`project` is taken too: it matters only for making buckets and for `requester_pays`."""
    config = _take(options, {"endpoint_url": "base_url", "anon": "skip_signature"})
    options.pop("project", None)
    token = options.pop("token", None)
    if "STORAGE_EMULATOR_HOST" in os.environ and "base_url" not in config:
        raise NeedsFsspec("STORAGE_EMULATOR_HOST")
    if token == "anon":
        config["skip_signature"] = True
    elif isinstance(token, dict) and token.get("type") == "service_account":
        config["service_account_key"] = json.dumps(token)
    elif isinstance(token, str) and os.path.isfile(token):
        config["application_credentials"] = token
    elif token not in (None, "google_default"):
        raise NeedsFsspec("this kind of token")
    recipe = _bucket_recipe("GCSStore", url.netloc, url, config, config.get("base_url", ""))
    recipe.guesses_credentials = not (
        token or config.get("skip_signature") or "GOOGLE_APPLICATION_CREDENTIALS" in os.environ
    )
    return recipe


def for_azure(url: SplitResult, options: Options) -> Recipe:
    """The account may also be in the URL: "abfs://container@account.dfs.core.windows.net/path"."""
    config = _take(options, _AZURE_NAMES)
    container, _, host = url.netloc.partition("@")
    if "AZURE_STORAGE_CONNECTION_STRING" in os.environ or (host and not host.endswith(".core.windows.net")):
        raise NeedsFsspec("a connection string, or a host outside the public cloud")
    if host:
        config.setdefault("account_name", host.partition(".")[0])
    if "sas_key" in config:
        config["sas_key"] = config["sas_key"].removeprefix("?")
    has_credentials = not config.keys().isdisjoint(("account_key", "sas_key", "client_secret"))
    if has_credentials:
        # In adlfs too, credentials outweigh `anon`.
        config.pop("skip_signature", None)
    recipe = _bucket_recipe("AzureStore", container, url, config, "")
    recipe.guesses_credentials = not (has_credentials or "skip_signature" in config)
    return recipe


def for_http(url: SplitResult, options: Options) -> Recipe:
    """Only headers are taken."""
    if "@" in url.netloc:
        raise NeedsFsspec("a user name in the URL")
    client = dict(options.pop("client_kwargs", None) or {})
    headers = {**(client.pop("headers", None) or {}), **(options.pop("headers", None) or {})}
    options.update({f"client_kwargs.{name}": value for name, value in client.items()})
    client_options: Options = {"allow_http": url.scheme == "http"}
    if headers:
        client_options["default_headers"] = headers
    return Recipe("HTTPStore", url._replace(path=url.path.rstrip("/")).geturl(), {}, client_options)


TRANSLATORS = {
    **dict.fromkeys(("s3", "s3a"), (for_s3, "s3fs")),
    **dict.fromkeys(("gs", "gcs"), (for_gcs, "gcsfs")),
    **dict.fromkeys(("az", "abfs", "abfss"), (for_azure, "adlfs")),
    **dict.fromkeys(("http", "https"), (for_http, "aiohttp")),
}
