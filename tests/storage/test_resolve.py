import json
import pickle
import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

import fsspec
import obstore.store
import pytest
from support.stores import everything_said, get, listed, put, resolve
from support.systems import WINDOWS
from upath import UPath

import zarr
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.runtime.driver import sync
from zarr.storage import (
    FsspecStore,
    LocalStore,
    ManagedMemoryStore,
    MemoryStore,
    ObjectStore,
    StorePath,
    local_paths,
    urls,
)
from zarr.storage.remote.cloud_options import NeedsFsspec
from zarr.storage.resolve import make_store_path

pytestmark = pytest.mark.usefixtures("no_cloud")

KEYS = {"key": "k", "secret": "s"}
SIGNED = {"access_key_id": "k", "secret_access_key": "s"}


def test_every_spelling_of_a_folder_is_that_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    folder = tmp_path / ("ab" if WINDOWS else "a::b")
    for spelling in (folder, str(folder), f"~/{folder.name}", UPath(str(folder))):
        assert resolve(spelling) == LocalStore(folder)
    assert resolve(f"file://{tmp_path}") == LocalStore(tmp_path)


def test_objects_become_stores():
    values, store = {}, MemoryStore()
    put(resolve(values), "key", b"1")
    assert list(values) == ["key"]
    assert isinstance(resolve(None), MemoryStore)
    assert isinstance(resolve(obstore.store.MemoryStore()), ObjectStore)
    assert resolve(store) is store
    assert resolve(store, mode="r").read_only
    assert sync(make_store_path(StorePath(store, "a"), path="/b/")) == StorePath(store, "a/b")


@pytest.mark.parametrize("name", ["absent", "absent.zip"])
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_reading_needs_the_path_to_exist(tmp_path, mode, name):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        resolve(tmp_path / name, mode=mode)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a", "a.zip"])
def test_no_mode_deletes(tmp_path, name):
    with resolve(tmp_path / name) as store:
        put(store, "key", b"1")
    assert zipfile.is_zipfile(tmp_path / name) == name.endswith(".zip")
    assert get(resolve(tmp_path / name, mode="w"), "key") == b"1"
    with pytest.raises(FileExistsError):
        resolve(tmp_path / name, mode="w-")


def test_a_folder_named_zip_is_a_folder(tmp_path):
    (tmp_path / "a.zip").mkdir()
    assert isinstance(resolve(tmp_path / "a.zip"), LocalStore)


def test_a_zip_named_zarr_is_an_archive_and_another_file_is_left_alone(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zarr", "w") as archive:
        archive.writestr("key", b"1")
    assert get(resolve(tmp_path / "a.zarr", mode="r"), "key") == b"1"
    (tmp_path / "b.zarr").write_text("notes")
    with pytest.raises((OSError, ValueError)):
        zarr.create_group(tmp_path / "b.zarr")
    assert (tmp_path / "b.zarr").read_text() == "notes"


def test_a_file_url_is_percent_decoded_unless_only_its_literal_name_exists(tmp_path):
    folder = tmp_path / "field work é|#"
    for url in (folder.as_uri(), *(folder.as_uri().replace("://", s) for s in (":", "://localhost"))):
        assert resolve(url) == LocalStore(folder)
    (tmp_path / "a%20b").mkdir()
    assert resolve(f"file://{tmp_path}/a%20b") == LocalStore(tmp_path / "a%20b")


def test_file_urls_on_a_simulated_windows(monkeypatch):
    monkeypatch.setattr(local_paths, "_WINDOWS", True)
    urls = ["file:///C:/a%20b", "file://C:/a b", "file:/C%3A/a b", "file://server/share/a"]
    assert [*map(local_paths.path_of_url, urls)] == ["C:/a b"] * 3 + ["//server/share/a"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("htps://host.invalid/a", "'https://'"),
        ("http:/host.invalid/a?hush", "'http://host.invalid/a'"),
        ("http:///host.invalid/a", "'http://host.invalid/a'"),
        ("https//host.invalid/a", "'https://host.invalid/a'"),
        ("https:\\\\host.invalid", "'https://host.invalid'"),
        ("s3:/b/a", "'s3://b/a'"),
        ("s3:b/a", "'s3://b/a'"),
        (" s3://b/a", "'s3://b/a'"),
        (Path("gs://b/a"), "'gs://b/a'"),
        ("www.host.invalid/a.zarr", "'https://www.host.invalid/a.zarr'"),
        ("data.example.org/a", "'https://data.example.org/a'"),
        ("localhost:8000/a", "lacks a scheme"),
        ("qqq://b/a", "Unknown URL scheme 'qqq://'"),
    ],
)
def test_a_mistyped_address_is_named_and_not_written_to(tmp_path, monkeypatch, typed, meant):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=meant):
        zarr.create_group(typed)
    assert not list(tmp_path.iterdir())


def test_folders_that_only_resemble_addresses_are_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s3:/old").mkdir(parents=True)
    (tmp_path / "example.org").mkdir()
    for name in (
        "s3:/old",
        "example.org/a",
        "www.v2.zarr",
        "./s3:/new",
        "run:1/a",
        "C:/a",
        "a|zip:",
        "http/a",
    ):
        assert resolve(name) == LocalStore(name)


def test_references_in_a_file_are_named_by_a_chain(tmp_path):
    (tmp_path / "file").write_bytes(b"0123")
    (tmp_path / "refs.json").write_text(json.dumps({"key": [str(tmp_path / "file"), 1, 2]}))
    assert get(resolve(f"reference::{tmp_path}/refs.json", mode="r"), "key") == b"12"


def test_bad_arguments_are_refused(tmp_path):
    for store_like in (tmp_path, {}, MemoryStore()):
        with pytest.raises(TypeError, match="storage_options"):
            resolve(store_like, storage_options={"anon": True})
    with pytest.raises(TypeError, match="int"):
        resolve(3)
    with pytest.raises(ValueError, match="mode"):
        resolve({}, mode="x")
    with pytest.raises(TypeError, match="obstore"):
        ObjectStore("s3://bucket")
    with pytest.raises(TypeError, match="from_url"):
        FsspecStore("s3://bucket")


def test_a_local_mapper_is_safe_for_concurrent_writers(tmp_path):
    store = resolve(fsspec.get_mapper(str(tmp_path)))
    assert store.lock_scope == LocalStore(tmp_path).lock_scope
    assert not store._read_only and store.with_read_only(True)._read_only


def test_memory_urls_mappers_and_upaths_meet_in_fsspec():
    url = f"memory://{uuid.uuid4().hex}/a"
    put(resolve(url), "key", b"1")
    assert [get(resolve(s, mode="r"), "key") for s in (url, fsspec.get_mapper(url), UPath(url))] == [b"1"] * 3


def test_a_memory_url_finds_a_managed_store():
    store = ManagedMemoryStore()
    put(store, "a/key", b"1")
    assert get(resolve(f"{store}/a"), "key") == b"1"


def test_a_upath_keeps_its_options_and_takes_more(s3):
    s3.fill(["p/key"])
    path = UPath(f"{s3.url}/p", endpoint_url=s3.endpoint)
    assert get(resolve(path, storage_options=KEYS), "key") == b"p/key"


def test_a_chained_url_reads_a_remote_archive(http):
    with zipfile.ZipFile(http.root / "a.zip", "w") as archive:
        archive.writestr("a/key", b"0123")
    store = resolve(f"zip://::{http.url}/a.zip", mode="r")
    assert [get(store, "a/key", SuffixByteRequest(2)), get(store, "absent")] == [b"23", None]
    assert (listed(store.list()), listed(store.list_dir(""))) == (["a/key"], ["a"])
    with pytest.raises(FileNotFoundError, match=f"{http.url}/a.zip"):
        sync(store.getsize("absent"))


@pytest.mark.parametrize("remote", [False, True])
def test_references_are_read_and_a_lost_target_is_an_error(http, remote):
    (http.root / "file").write_bytes(b"0123456789")
    folder = http.url if remote else str(http.root)
    references = {".zgroup": "{}", "v/0": [f"{folder}/file", 2, 5], "v/1": [f"{folder}/lost", 0, 1]}
    options = {"remote_protocol": "http", "remote_options": {"asynchronous": True}} if remote else {}
    store = resolve("reference://", storage_options={"fo": references, **options})
    assert [get(store, key) for key in (".zgroup", "v/0", "v/2")] == [b"{}", b"23456", None]
    assert [get(store, "v/0", part) for part in (RangeByteRequest(1, 3), SuffixByteRequest(2))] == [
        b"34",
        b"56",
    ]
    assert (listed(store.list_dir("")), listed(store.list_prefix("v/"))) == ([".zgroup", "v"], ["v/0", "v/1"])
    assert sync(store.getsize("v/0")) == 5
    assert get(FsspecStore(store.fs), "v/0") == get(pickle.loads(pickle.dumps(store)), "v/0") == b"23456"
    with pytest.raises(OSError, match="v/1"):
        get(store, "v/1")


def test_fsspec_on_a_local_path_has_direct_access_unless_customised(tmp_path):
    class Custom(FsspecStore):
        async def exists(self, key):
            return True

    store = FsspecStore.from_url(str(tmp_path), storage_options={})
    assert store.traits.blocking is not None
    assert pickle.loads(pickle.dumps(store)).lock_scope == LocalStore(tmp_path).lock_scope
    assert Custom.from_url(str(tmp_path)).traits.blocking is None
    with pytest.raises(ValueError, match="whole"):
        sync(store.set("key", None, (0, 1)))


@pytest.mark.parametrize(
    ("url", "options", "config"),
    [
        ("s3://b/p/", {"anon": True, **KEYS, "use_ssl": True}, {"skip_signature": True}),
        ("s3a://b", {**KEYS, "token": "t", "anon": False}, {**SIGNED, "session_token": "t"}),
        (
            "s3://b",
            {
                **KEYS,
                "requester_pays": True,
                "client_kwargs": {"region_name": "r", "endpoint_url": "http://e/"},
            },
            {**SIGNED, "request_payer": True, "region": "r", "endpoint": "http://e"},
        ),
        ("gs://b/p", {"token": "anon", "project": "x"}, {"skip_signature": True}),
        ("gcs://b", {"token": __file__}, {"application_credentials": __file__}),
        (
            "gs://b",
            {"token": {"type": "service_account"}},
            {"service_account_key": json.dumps({"type": "service_account"})},
        ),
        ("az://b", {"account_name": "n", "anon": True}, {"account_name": "n", "skip_signature": True}),
        (
            "abfs://b@n.dfs.core.windows.net/p",
            {"sas_token": "?sig=1", "anon": True},
            {"account_name": "n", "sas_key": "sig=1"},
        ),
    ],
)
def test_options_are_translated(url, options, config):
    recipe = urls.translate(url, options)
    assert (recipe.location, recipe.config, recipe.lookup) == ("b", config, None)
    assert recipe.folder == ("p" if "/p" in url else "")


@pytest.mark.parametrize(
    ("url", "options", "environment"),
    [
        ("s3://b", {**KEYS, "version_aware": True}, {}),
        ("s3://b", {**KEYS, "use_ssl": False}, {}),
        ("s3://b", {**KEYS, "client_kwargs": {"verify": False}}, {}),
        ("s3://b", {"key": object()}, {}),
        ("s3://b/p?versionId=1", KEYS, {}),
        ("gs://b", {"token": "browser"}, {}),
        ("gs://b", {"token": "anon"}, {"STORAGE_EMULATOR_HOST": "127.0.0.1:1"}),
        ("az://b", {"connection_string": "x"}, {}),
        ("az://b@n.example", {"anon": True}, {}),
        ("https://127.0.0.1", {"client_kwargs": {"trust_env": True}}, {}),
    ],
)
def test_what_obstore_cannot_express_is_left_to_fsspec(monkeypatch, url, options, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(NeedsFsspec):
        urls.translate(url, options)


def test_an_option_that_obstore_lacks_reaches_s3fs_or_is_named(s3, monkeypatch):
    options = {**s3.options, "s3_additional_kwargs": {"ACL": "private"}}
    assert resolve(s3.url, storage_options=options).fs.s3_additional_kwargs == {"ACL": "private"}
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match="s3_additional_kwargs.*pip install s3fs") as caught:
        resolve(s3.url, storage_options=options)
    assert "dummy" not in everything_said(caught.value)


def test_fsspecs_own_defaults_apply(monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
    assert urls.translate("s3://b", {}).config == {"skip_signature": True}


def test_gcs_is_read_from_a_loopback_endpoint(http):
    (http.root / "b/p").mkdir(parents=True)
    (http.root / "b/p/key").write_bytes(b"0123")
    store = resolve("gs://b/p", storage_options={"token": "anon", "endpoint_url": http.url})
    assert (str(store), get(store, "key", SuffixByteRequest(2)), get(store, "absent")) == (
        "gs://b/p",
        b"23",
        None,
    )


def test_azure_has_no_suffix_requests_so_the_size_is_asked_for(http):
    (http.root / "b").mkdir()
    (http.root / "b/key").write_bytes(b"0123")
    options = {"endpoint": http.url, "skip_signature": True, "client_options": {"allow_http": True}}
    store = ObjectStore(obstore.store.AzureStore("b", account_name="n", **options))
    assert (str(store), get(store, "key", SuffixByteRequest(2))) == ("az://b", b"23")
    assert [(r.method, r.range) for r in http.take_requests()] == [("HEAD", None), ("GET", "bytes=2-3")]


def test_a_bad_credential_is_refused_without_being_shown():
    with pytest.raises(ValueError, match="storage_options") as caught:
        resolve("az://b", storage_options={"account_name": "n", "account_key": "hush hush hush"})
    assert "hush" not in everything_said(caught.value)


def test_stores_that_are_imported_on_first_use_are_listed():
    assert "ZipStore" in dir(zarr.storage)
    assert not hasattr(zarr.storage, "NoSuchStore")


def test_imports_bring_in_only_what_they_need():
    code = "import sys, zarr.storage, zarr.testing.buffer, zarr.testing.utils; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pytest", "hypothesis", "obstore", "fsspec", "zarr.storage.zip.store"} & set(modules)
