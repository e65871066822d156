import datetime
import importlib.machinery
import importlib.util
import ipaddress
import json
import os
import pickle
import ssl
import subprocess
import sys

import fsspec.config
import obstore.store
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.http_server import HttpServer
from support.stores import everything_said, get, in_forks, resolve
from support.systems import not_under_wine

import zarr
from zarr.storage import ObjectStore
from zarr.storage.remote.cloud_options import NeedsFsspec, translate
from zarr.storage.remote.connections import provider_of

pytestmark = pytest.mark.usefixtures("no_cloud")

KEYS = {"key": "passed", "secret": "s"}


@pytest.fixture
def bucket(http):
    """A web server that stands in for the bucket "b", since it logs all headers."""
    (http.root / "b").mkdir()
    (http.root / "b/key").write_bytes(b"1")
    return http


def signer(bucket, store):
    """The access key, the region and the session token with which a store signs."""
    assert isinstance(store, ObjectStore) and get(store, "key") == b"1"
    headers = bucket.take_requests()[-1].headers
    scope = headers.get("authorization", "").partition("Credential=")[2].split("/")
    return (scope[0], scope[2], headers.get("x-amz-security-token")) if scope[0] else None


def test_a_passed_endpoint_beats_the_environment_also_in_forks_and_pickles(bucket, tmp_path, monkeypatch):
    other = HttpServer(tmp_path)
    try:
        for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": other.url})
        for options in ({"endpoint_url": bucket.url}, {"client_kwargs": {"endpoint_url": bucket.url}}):
            store = resolve("s3://b", storage_options={**KEYS, **options})
            assert get(store, "key") == get(pickle.loads(pickle.dumps(store)), "key") == b"1"
        assert get(resolve(f"s3+{bucket.url}/b", storage_options=KEYS), "key") == b"1"
        assert in_forks(lambda: get(store, "key")) == [b"1"]
        assert not other.requests
    finally:
        other.stop()


def test_passed_keys_are_not_mixed_with_those_of_the_environment(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of the other")
    store = resolve("s3://b", storage_options={**KEYS, "endpoint_url": bucket.url})
    assert signer(bucket, store) == ("passed", "us-east-1", None)


def test_a_profile_is_read_afresh_and_stays_out_of_pickles(bucket, tmp_path):
    (tmp_path / "aws-config").write_text(
        f"[default]\nregion=far\nservices=own\n[services own]\ns3 =\n  endpoint_url={bucket.url}\n"
    )
    for age, key in enumerate(("first", "second")):
        keys = tmp_path / "aws-credentials"
        keys.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=hush\n")
        os.utime(keys, (age, age))
        pickled = pickle.dumps(store := resolve("s3://b"))
        assert b"hush" not in pickled + pickle.dumps(store.store)
        assert signer(bucket, store) == signer(bucket, pickle.loads(pickled)) == (key, "far", None)


def test_any_source_that_botocore_knows_is_used_also_in_forks(bucket, tmp_path):
    keys = {"Version": 1, "AccessKeyId": "printed", "SecretAccessKey": "s", "SessionToken": "t"}
    (tmp_path / "print.py").write_text(f"print({json.dumps(keys)!r})")
    (tmp_path / "aws-config").write_text(
        f"[profile p]\ncredential_process={sys.executable} {tmp_path}/print.py"
    )
    store = resolve("s3://b", storage_options={"profile": "p", "endpoint_url": bucket.url})
    assert signer(bucket, store) == ("printed", "us-east-1", "t")
    assert in_forks(lambda: get(store, "key")) == [b"1"]


@pytest.mark.parametrize("source", ["process", "variables"])
def test_credentials_are_handed_on_with_the_end_that_they_state(tmp_path, monkeypatch, source):
    end = datetime.datetime.now(datetime.UTC).replace(microsecond=0) + datetime.timedelta(minutes=2)
    if source == "process":
        keys = {"Version": 1, "AccessKeyId": "k", "SecretAccessKey": "s", "Expiration": end.isoformat()}
        (tmp_path / "print.py").write_text(f"print({json.dumps(keys)!r})")
        (tmp_path / "aws-config").write_text(
            f"[default]\ncredential_process={sys.executable} {tmp_path}/print.py"
        )
    else:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "k")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
        monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", end.isoformat())
    assert provider_of(translate("s3://b", {"endpoint_url": "http://127.0.0.1:1"}))()["expires_at"] == end


def test_a_store_keeps_the_keys_that_were_in_the_environment_but_does_not_pickle_them(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "first")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    store = resolve("s3://b", storage_options={"endpoint_url": bucket.url})
    assert in_forks(lambda: get(store, "key")) == [b"1"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "second")
    assert signer(bucket, store) == signer(bucket, ObjectStore(store.store)) == ("first", "us-east-1", None)
    assert b"hush" not in pickle.dumps(store) + pickle.dumps(store.store)


def test_secrets_in_fsspecs_configuration_stay_out_of_pickles(bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": "k", "secret": "hush", "endpoint_url": bucket.url})
    pickled = pickle.dumps(resolve("s3://b"))
    assert b"hush" not in pickled and signer(bucket, pickle.loads(pickled))[0] == "k"


def test_missing_or_malformed_credentials_are_a_quick_error_without_a_secret(bucket, tmp_path):
    options = {"endpoint_url": bucket.url}
    with pytest.raises(PermissionError, match="no credentials.*anon"):
        resolve("s3://b", storage_options=options)
    with pytest.raises(PermissionError, match="unknown"):
        resolve("s3://b", storage_options={**options, "profile": "unknown"})
    (tmp_path / "aws-credentials").write_text("aws_secret_access_key=hush")
    with pytest.raises(ValueError, match="aws-credentials") as caught:
        resolve("s3://b", storage_options=options)
    assert "hush" not in everything_said(caught.value) and not bucket.requests


def test_a_pipeline_without_any_credentials_is_anonymous(bucket):
    assert signer(bucket, resolve(f"s3+{bucket.url}/b|zarr3:")) is None
    with pytest.raises(PermissionError, match="unknown"):
        resolve(f"s3+{bucket.url}/b|zarr3:", storage_options={"profile": "unknown"})


def test_credentials_that_cannot_be_renewed_are_named_as_the_cause(bucket):
    options = {"endpoint": bucket.url, "client_options": {"allow_http": True}}
    with pytest.raises(PermissionError, match="could not be renewed"):
        get(ObjectStore(obstore.store.S3Store("b", credential_provider=lambda: 1 / 0, **options)), "key")


def test_a_profile_that_asks_for_virtual_hosts_is_left_to_fsspec(tmp_path):
    (tmp_path / "aws-config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    with pytest.raises(NeedsFsspec, match="addressing_style"):
        translate("s3://b", {**KEYS, "endpoint_url": "http://127.0.0.1:1"})


def test_anonymous_access_ignores_broken_credentials(bucket, tmp_path, monkeypatch):
    (tmp_path / "aws-credentials").write_text("nonsense")
    for name in ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, "nonsense")
    assert (
        signer(bucket, resolve("s3://b", storage_options={"anon": True, "endpoint_url": bucket.url})) is None
    )
    assert provider_of(translate("gs://b", {"anon": True}))()["token"] == ""


def test_keys_and_anonymous_access_import_no_library_for_credentials(bucket):
    code = f"""if True:
        import sys, zarr.storage.urls as urls
        for options in ({KEYS}, dict(anon=True)):
            urls.store_from_url("s3://b", dict(options, endpoint_url={bucket.url!r}), read_only=True)
        print(*sys.modules)"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "obstore" in modules and not {"botocore", "google.auth", "aiohttp"} & set(modules)


def test_google_credentials_come_from_google_auth(tmp_path, monkeypatch):
    from google.oauth2.credentials import Credentials

    monkeypatch.setattr(Credentials, "refresh", lambda self, _: setattr(self, "token", self.client_id))
    file = tmp_path / "user.json"
    file.write_text("{}")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "p")
    recipe = translate("gs://b", {})
    with pytest.raises(PermissionError, match="anon"):
        provider_of(recipe)
    user = {"type": "authorized_user", "client_id": "me", "client_secret": "hush", "refresh_token": "hush"}
    file.write_text(json.dumps(user))
    pickled = pickle.dumps(provider_of(recipe))
    assert b"hush" not in pickled + pickle.dumps(recipe) and pickle.loads(pickled)()["token"] == "me"


@pytest.fixture
def with_fsspec_packages(monkeypatch):
    """gcsfs and adlfs seem to be installed, and would fail if they were used."""
    for name in ("gcsfs", "adlfs"):
        spec = importlib.machinery.ModuleSpec(name, None)
        monkeypatch.setitem(sys.modules, name, importlib.util.module_from_spec(spec))


def test_gcs_without_credentials_is_anonymous_until_a_login(
    http, tmp_path, monkeypatch, with_fsspec_packages
):
    import google.auth

    searches = []

    def search(scopes):
        searches.append(scopes)
        raise google.auth.exceptions.DefaultCredentialsError("None were found")

    monkeypatch.setattr(google.auth, "default", search)
    monkeypatch.setattr("zarr.storage.remote.connections._SEARCH_SECONDS", 1e12)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", tmp_path.name)
    (http.root / "b").mkdir()
    (http.root / "b/key").write_bytes(b"public")
    options = {"endpoint_url": http.url}
    for _ in range(2):
        store = pickle.loads(pickle.dumps(resolve("gs://b", storage_options=options)))
        assert isinstance(store, ObjectStore) and get(store, "key") == b"public"
    assert len(searches) == 1
    for signed in ({"token": "google_default"}, {"anon": False}):
        with pytest.raises(PermissionError, match="anon"):
            resolve("gs://b", storage_options=options | signed)
    # A login that cannot be used is an error, also for a store that was pickled without one.
    pickled = pickle.dumps(store)
    (tmp_path / "application_default_credentials.json").write_text("{}")
    with pytest.raises(PermissionError, match="anon"):
        pickle.loads(pickled)


def test_azure_credentials_come_from_azure_identity(tmp_path, monkeypatch, with_fsspec_packages):
    import azure.identity
    from azure.core.credentials import AccessToken

    tokens = []

    class Chain:
        def get_token(self, *scopes, **options):
            if not tokens:
                raise azure.identity.CredentialUnavailableError("None were found")
            return AccessToken(tokens[0], 1 << 32)

    monkeypatch.setattr(azure.identity, "DefaultAzureCredential", Chain)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", f"account{len(tmp_path.name)}")
    with pytest.raises(PermissionError, match="az login"):
        resolve("az://b")
    tokens.append("hush")
    assert isinstance(store := resolve("az://b"), ObjectStore)
    pickled = pickle.dumps(provider_of(translate("az://b", {})))
    assert b"hush" not in pickled + pickle.dumps(store) and pickle.loads(pickled)()["token"] == "hush"


@pytest.mark.parametrize(
    ("name", "config"),
    [("ACCOUNT_KEY", {}), ("SAS_TOKEN", {}), ("CLIENT_ID", {}), ("ANON", {"skip_signature": True})],
)
def test_azure_variables_come_before_a_search_for_credentials(monkeypatch, no_cloud, name, config):
    monkeypatch.setenv(f"AZURE_STORAGE_{name}", "1")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "n")
    recipe = translate("az://b", {})
    assert (recipe.config, recipe.lookup) == (config, None)
    monkeypatch.setenv(f"AZURE_STORAGE_{name}", "")
    assert translate("az://b", {"tenant_id": "t"}).lookup[1] == "t"


def self_signed(name):
    """A certificate for loopback and its key, as PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate, pem = (
        builder.add_extension(loopback, False).sign(key, hashes.SHA256()),
        serialization.Encoding.PEM,
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), secret


@not_under_wine("obstore cannot make a client with further certificates")
def test_a_certificate_bundle_is_trusted(bucket, tmp_path, monkeypatch):
    certificate, key = self_signed("ours")
    (tmp_path / "server.pem").write_bytes(certificate + key)
    (tmp_path / "bundle.pem").write_bytes(self_signed("another")[0] + certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    accept = bucket.get_request
    bucket.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
    options = {**KEYS, "endpoint_url": bucket.url.replace("http", "https")}
    with zarr.config.set({"storage.retries": 0}), pytest.raises(ConnectionError):
        get(resolve("s3://b", storage_options=options), "key")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "bundle.pem"))
    for bucket.time_zone in ("GMT", "UTC"):
        assert signer(bucket, resolve("s3://b", storage_options=options))[0] == "passed"
