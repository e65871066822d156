"""From the `storage_options` of s3fs, gcsfs, adlfs and fsspec's HTTP to obstore's configuration.

Each function takes out of `options` what it has understood. If anything is left, the URL is fsspec's to
open.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from zarr.storage.remote.credentials import (
    AwsCredentials,
    AwsVariables,
    AzureCredentials,
    GoogleCredentials,
    aws_settings,
)

Options = dict[str, Any]

_S3_CLIENT_NAMES = {
    "aws_access_key_id": "access_key_id",
    "aws_secret_access_key": "secret_access_key",
    "aws_session_token": "session_token",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "verify": "ca_bundle",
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
_CREDENTIALS = ("access_key_id", "secret_access_key", "session_token")
# For each setting: its variables, and its name in a profile.
_S3_SETTINGS = {
    "endpoint": (("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), "endpoint_url"),
    "region": (("AWS_REGION", "AWS_DEFAULT_REGION"), "region"),
    "ca_bundle": (("AWS_CA_BUNDLE",), "ca_bundle"),
}
_AMAZON_BUCKET_HOST = re.compile(r"(?!.*\.vpce\.)(.+)\.s3[.-](.+\.)?amazonaws\.com(\.cn)?")
# What obstore leaves as it is when it puts a key into a web server's URL.
UNESCAPED = "/!$&'()*+,:;=@[]^|"
_AZURE_NAMES = {
    **{name: name for name in ("account_name", "account_key", "tenant_id", "client_id", "client_secret")},
    "sas_token": "sas_key",
    "anon": "skip_signature",
}
_FALSE_WORDS = ("", "0", "f", "false", "n", "no", "off")
# The variables that tell obstore itself how to sign in to Azure.
_AZURE_SIGN_IN = re.compile(
    r"AZURE_(STORAGE_(\w+_KEY|\w*TOKEN|CLIENT_\w+|USE_EMULATOR)"
    r"|CREDENTIAL_TYPE|USE_AZURE_CLI|SKIP_SIGNATURE|OBJECT_ID|MSI_\w+|FABRIC_\w+)"
)


class NeedsFsspec(Exception):
    """obstore cannot do what is asked. The text says what that is, and holds no secret."""


@dataclass
class Recipe:
    """How to make an obstore store."""

    service: str
    # The bucket, or the URL of a web server.
    location: str
    config: Options
    client_options: Options
    # The folder in it. All folders share one obstore store, and so its connections.
    folder: str = ""
    # Whether the endpoint itself may be the bucket, with `location` as a folder in it.
    may_be_virtual_hosted: bool = False
    # The class that looks the credentials up, and its arguments.
    lookup: tuple[Any, ...] | None = None
    # A file of certificate authorities to trust.
    ca_bundle: str | None = None
    # Whether requests go unsigned if the lookup finds no credentials, as they do in gcsfs.
    may_be_anonymous: bool = False
    # The URL and the options that the user passed.
    passed: tuple[str, Options] = field(default_factory=lambda: ("", {}), compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds what the user passed, so that secrets from fsspec's configuration stay out, and the
        # endpoint, which must not change.
        url, options = self.passed
        endpoint = self.config.get("endpoint") or self.config.get("base_url")
        return translate, (url, {**options, "endpoint_url": endpoint} if endpoint else options)

    def anonymous(self) -> Recipe:
        """The same without credentials. Once it is unpickled, it looks for them again."""
        return replace(
            self, config={**self.config, "skip_signature": True}, lookup=None, may_be_anonymous=False
        )

    def virtual_hosted(self, bucket: str) -> Recipe:
        """The same path on an endpoint that is itself a bucket."""
        config = {**self.config, "virtual_hosted_style_request": True}
        folder = f"{self.location}/{self.folder}".strip("/")
        return replace(self, location=bucket, config=config, folder=folder, may_be_virtual_hosted=False)


def translate(url: str, options: Options) -> Recipe:
    """obstore's configuration for a URL. Raises NeedsFsspec if any option would be lost."""
    parts = urlsplit(url)
    rest = {**_configured(parts.scheme), **options}
    # This one says how fsspec is to be called, not what it is to do.
    rest.pop("asynchronous", None)
    if (options.get("client_kwargs") or {}).get("endpoint_url") and "endpoint_url" not in options:
        rest.pop("endpoint_url", None)
    recipe = TRANSLATORS[parts.scheme][0](parts, rest)
    if rest:
        raise NeedsFsspec(f"the options {sorted(rest)}")
    recipe.passed = url, options
    return recipe


def _configured(scheme: str) -> Options:
    """The defaults that fsspec's own files and FSSPEC_* variables give this protocol, by any of its names."""
    from fsspec.config import conf as defaults

    names = [name for name, route in TRANSLATORS.items() if route[1] == TRANSLATORS[scheme][1]]
    return {option: value for name in names for option, value in defaults.get(name, {}).items()}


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
    if not _is_key(folder := url.path.strip("/")):
        raise ValueError(f"Cannot open {url.geturl()!r}: a name in its path is empty, '.' or '..'.")
    client_options = {"allow_http": True} if endpoint.startswith("http://") else {}
    return Recipe(service, bucket, config, client_options, folder)


def _is_key(path: str) -> bool:
    return not path or {"", ".", ".."}.isdisjoint(path.split("/"))


def for_s3_host(url: SplitResult, options: Options) -> Recipe:
    """Neuroglancer's "s3+https://host/bucket/path", or "s3+https://host/path" if the host is the bucket."""
    options["endpoint_url"] = f"{url.scheme.removeprefix('s3+')}://{url.netloc}"
    first, _, rest = url.path.lstrip("/").partition("/")
    recipe = for_s3(url._replace(netloc=first or url.netloc, path=rest), options)
    if (amazon := _AMAZON_BUCKET_HOST.fullmatch(url.netloc)) or not first:
        return replace(recipe, location=first).virtual_hosted(amazon[1] if amazon else url.netloc)
    # A request for a key is the same either way. One that deletes many keys is addressed to the bucket.
    recipe.config["disable_bulk_delete"] = recipe.may_be_virtual_hosted = True
    return recipe


def for_s3(url: SplitResult, options: Options) -> Recipe:
    """As in boto, options come before environment variables, and those before a profile."""
    if isinstance((options.get("client_kwargs") or {}).get("verify"), bool):
        raise NeedsFsspec("client_kwargs.verify")
    config = {**_take_nested(options, "client_kwargs", _S3_CLIENT_NAMES), **_take(options, _S3_NAMES)}
    if options.get("use_ssl") is True:
        del options["use_ssl"]
    profile, anonymous = options.pop("profile", None), "skip_signature" in config
    stored = aws_settings(profile, anonymous=anonymous)
    for key, (variables, name) in _S3_SETTINGS.items():
        choices = (config.get(key), *map(os.environ.get, variables), stored.get(name))
        if value := next(filter(None, choices), None):
            config[key] = value.rstrip("/")
    if "endpoint" in config and "virtual" in dict(stored.get("s3") or {}).values():
        raise NeedsFsspec("the AWS profile's addressing_style")
    if anonymous:
        config = {key: value for key, value in config.items() if key not in _CREDENTIALS}
    recipe = _bucket_recipe("S3Store", url.netloc, url, config, config.get("endpoint", ""))
    recipe.ca_bundle = config.pop("ca_bundle", None)
    if not (anonymous or "access_key_id" in config):
        recipe.lookup = (
            (AwsVariables,) if not profile and AwsVariables.are_set() else (AwsCredentials, profile)
        )
    return recipe


def for_gcs(url: SplitResult, options: Options) -> Recipe:
    """`project` is taken too: it matters only for making buckets and for `requester_pays`."""
    must_sign = options.get("anon") is False
    config = _take(options, {"endpoint_url": "base_url", "anon": "skip_signature"})
    options.pop("project", None)
    token = options.pop("token", None)
    if "STORAGE_EMULATOR_HOST" in os.environ and "base_url" not in config:
        raise NeedsFsspec("STORAGE_EMULATOR_HOST")
    lookup = None
    if token == "anon" or "skip_signature" in config:
        config["skip_signature"] = True
    elif isinstance(token, dict) and token.get("type") == "service_account":
        config["service_account_key"] = json.dumps(token)
    elif isinstance(token, str) and os.path.isfile(token):
        config["application_credentials"] = token
    elif token not in (None, "google_default"):
        raise NeedsFsspec("this kind of token")
    else:
        lookup = (GoogleCredentials,)
    recipe = _bucket_recipe("GCSStore", url.netloc, url, config, config.get("base_url", ""))
    recipe.lookup = lookup
    recipe.may_be_anonymous = bool(lookup and not token and not must_sign)
    return recipe


def for_azure(url: SplitResult, options: Options) -> Recipe:
    """The account may also be in the URL: "abfs://container@account.dfs.core.windows.net/path"."""
    variables = {name for name, value in os.environ.items() if value.lower() not in _FALSE_WORDS}
    has_variables = any(map(_AZURE_SIGN_IN.fullmatch, variables))
    options.setdefault("anon", "AZURE_STORAGE_ANON" in variables and not has_variables)
    config = _take(options, _AZURE_NAMES)
    container, _, host = url.netloc.partition("@")
    if "AZURE_STORAGE_CONNECTION_STRING" in os.environ or (host and not host.endswith(".core.windows.net")):
        raise NeedsFsspec("a connection string, or a host outside the public cloud")
    if host:
        config.setdefault("account_name", host.partition(".")[0])
    if "sas_key" in config:
        config["sas_key"] = config["sas_key"].removeprefix("?")
    has_credentials = not config.keys().isdisjoint(("account_key", "sas_key", "client_id", "client_secret"))
    if has_credentials:
        # In adlfs too, credentials outweigh `anon`.
        config.pop("skip_signature", None)
    recipe = _bucket_recipe("AzureStore", container, url, config, "")
    has_account = "account_name" in config or os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
    if has_account and not (has_credentials or has_variables or "skip_signature" in config):
        recipe.lookup = (
            AzureCredentials,
            config.get("tenant_id") or os.environ.get("AZURE_STORAGE_TENANT_ID"),
        )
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
    path = url.path.rstrip("/")
    folder = unquote(path[1:])
    # A path that obstore would spell differently as a key stays in the URL, and gets a store of its own.
    is_spelled_alike = quote(folder, UNESCAPED) == quote(path[1:], UNESCAPED + "%")
    if is_spelled_alike and _is_key(folder) and folder.isprintable() and "\\" not in path:
        return Recipe("HTTPStore", url._replace(path="").geturl(), {}, client_options, folder)
    return Recipe("HTTPStore", url._replace(path=path).geturl(), {}, client_options)


TRANSLATORS = {
    **dict.fromkeys(("s3", "s3a"), (for_s3, "s3fs")),
    **dict.fromkeys(("s3+http", "s3+https"), (for_s3_host, "s3fs")),
    **dict.fromkeys(("gs", "gcs"), (for_gcs, "gcsfs")),
    **dict.fromkeys(("az", "abfs", "abfss"), (for_azure, "adlfs")),
    **dict.fromkeys(("http", "https"), (for_http, "aiohttp")),
}
