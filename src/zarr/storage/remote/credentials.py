"""Credentials for obstore, from where the clouds' own libraries find them.

A provider is a function that obstore calls when it needs credentials. Those that look them up pickle
only where to look, so no secret that the user did not pass ends up in a pickle.
"""

from __future__ import annotations

import os
from datetime import UTC, datetime, timedelta
from typing import Any

from zarr.registry import require

# Credentials are asked for again within this time, also if they state no end.
_AWS_RENEWAL = timedelta(minutes=10)
_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]


class NoCredentials(PermissionError):
    """There are no credentials, and none were named."""


def aws_files() -> tuple[str, str]:
    """The paths of the AWS command line's configuration and credentials."""
    return (
        os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")),
        os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")),
    )


def google_file() -> str:
    """The path at which `gcloud auth application-default login` stores credentials."""
    home = os.environ.get("APPDATA", "") if os.name == "nt" else os.path.expanduser("~/.config")
    folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.join(home, "gcloud")
    return os.path.join(folder, "application_default_credentials.json")


def aws_settings(profile: str | None, *, anonymous: bool) -> dict[str, Any]:
    """What a profile says of S3, such as its region. Raises ValueError if a file is malformed."""
    name = profile or os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE") or "default"
    config_file, credentials_file = aws_files()
    has_config, has_keys = os.path.isfile(config_file), not anonymous and os.path.isfile(credentials_file)
    if not (has_config or has_keys):
        return {}
    # Far quicker to import than a session.
    loader = require("botocore.configloader", "remote", "Reading an AWS profile")
    try:
        config = loader.load_config(config_file) if has_config else {"profiles": {}}
        keys = loader.raw_config_parse(credentials_file) if has_keys else {}
    except loader.botocore.exceptions.ConfigParseError as error:
        message = str(error)
    else:
        settings = {**config["profiles"].get(name, {}), **keys.get(name, {})}
        return {**settings, **config.get("services", {}).get(settings.get("services"), {}).get("s3", {})}
    # Outside the handler: the parser's own error quotes the line, which may hold a key.
    raise ValueError(f"{message}. Correct it, or move it away.")


class AwsCredentials:
    """botocore's chain: profiles, single sign-on, roles, containers and instances.

    Raises PermissionError if it finds none.
    """

    def __init__(self, profile: str | None) -> None:
        self._profile = profile
        botocore = require("botocore.session", "remote", "Finding AWS credentials")
        try:
            self._found = botocore.Session(profile=profile).get_credentials()
            if self._found is not None:
                self()
                return
            kind: type[PermissionError] = NoCredentials
            cause = "There are no credentials for S3"
        except Exception as error:
            kind, cause = PermissionError, f"Cannot get credentials for S3: {str(error).rstrip('.')}"
        raise kind(
            f"{cause}. Pass storage_options with 'key' and 'secret' or, for public data, {{'anon': True}}."
        )

    def __call__(self) -> dict[str, Any]:
        # Read before and after, as another thread may renew the keys. botocore has no public name for it.
        ends = [getattr(self._found, "_expiry_time", None)]
        keys = self._found.get_frozen_credentials()
        ends += [getattr(self._found, "_expiry_time", None), datetime.now(UTC) + _AWS_RENEWAL]
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": min(end.astimezone(UTC) for end in ends if end is not None),
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._profile,)


class AwsVariables:
    """The keys that are in the environment now, if they state no end. That saves importing botocore."""

    def __init__(self) -> None:
        self._keys = {
            "access_key_id": os.environ.get("AWS_ACCESS_KEY_ID"),
            "secret_access_key": os.environ.get("AWS_SECRET_ACCESS_KEY"),
            "token": os.environ.get("AWS_SESSION_TOKEN") or None,
        }

    @staticmethod
    def are_set() -> bool:
        """Whether the environment has such keys."""
        has_keys = os.environ.get("AWS_ACCESS_KEY_ID") and os.environ.get("AWS_SECRET_ACCESS_KEY")
        return bool(has_keys and not os.environ.get("AWS_CREDENTIAL_EXPIRATION"))

    def __call__(self) -> dict[str, Any]:
        return {**self._keys, "expires_at": None}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class GoogleCredentials:
    """google-auth's application default credentials. Raises PermissionError if there are none."""

    def __init__(self) -> None:
        auth = require("google.auth", "remote", "Finding Google credentials")
        providers = require("obstore.auth.google", "remote", "Finding Google credentials")
        try:
            found, _ = auth.default(_GOOGLE_SCOPES)
        except auth.exceptions.GoogleAuthError as error:
            cause = str(error.args[0]).partition(". ")[0].rstrip(".")
        else:
            self._provider = providers.GoogleCredentialProvider(found)
            return
        has_some = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or os.path.isfile(google_file())
        raise (PermissionError if has_some else NoCredentials)(
            f"Cannot get credentials for Google Cloud Storage: {cause}. Pass storage_options with a 'token' "
            "or, for public data, {'anon': True}."
        )

    def __call__(self) -> Any:
        return self._provider()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class AzureCredentials:
    """azure-identity's default chain: variables, managed identities and `az login`.

    Raises PermissionError if it finds none.
    """

    def __init__(self, tenant: str | None) -> None:
        require("azure.identity", "remote", "Finding Azure credentials")
        from azure.core.exceptions import ClientAuthenticationError
        from obstore.auth.azure import AzureCredentialProvider

        self._tenant, self._provider = tenant, AzureCredentialProvider(tenant_id=tenant)
        try:
            self()
        except ClientAuthenticationError:
            # azure-identity has logged what it tried.
            raise NoCredentials(
                "Cannot get credentials for Azure. Run `az login`, or pass storage_options with an "
                "'account_key', a 'sas_token' or, for public data, {'anon': True}."
            ) from None

    def __call__(self) -> Any:
        return self._provider()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._tenant,)


def signed_headers(
    provider: Any, region: str, extra: dict[str, str], method: str, url: str
) -> dict[str, str]:
    """The headers that sign a request to S3 that has no body."""
    auth, credentials, requests = (
        require(f"botocore.{name}", "remote", "Signing a request")
        for name in ("auth", "credentials", "awsrequest")
    )
    keys = provider()
    signer = credentials.Credentials(keys["access_key_id"], keys["secret_access_key"], keys["token"])
    request = requests.AWSRequest(method, url, extra)
    auth.S3SigV4Auth(signer, "s3", region).add_auth(request)
    return dict(request.headers)
