import importlib.metadata
import pickle
import zipfile

import numpy as np
import pytest
import tensorstore
from support.stores import get, listed, put, resolve

import zarr
from zarr import registry
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.abc.url_pipeline import URLPipelineAdapter
from zarr.cli.main import main
from zarr.errors import ArrayNotFoundError, URLPipelineError, ZarrUserWarning
from zarr.runtime.driver import sync
from zarr.storage import MemoryStore, PipelineSegment, StorePath, URLPipeline, ZipStore

pytestmark = pytest.mark.usefixtures("no_cloud")

VALUES = np.random.default_rng(0).integers(0, 255, (64, 8192), "u1")


def write_archive(path, **options):
    with ZipStore(path, mode="w", **options) as store:
        group = zarr.create_group(store)
        group.create_array("a b", data=VALUES, chunks=(1, 8192), shards=(32, 8192))
        group.create_array("plain", data=VALUES[:2, :8], chunks=(1, 8))


def test_a_pipeline_is_parsed_and_shown_without_secrets():
    pipeline = URLPipeline.from_url("HTTPS://me:hush@host/a?hush|ZIP:x/y|zarr3")
    assert [(s.scheme, s.body, s.query) for s in pipeline.segments] == [
        ("https", "//me:hush@host/a", "hush"),
        ("zip", "x/y", None),
        ("zarr3", "", None),
    ]
    assert str(pipeline) == "https://me:hush@host/a?hush|zip:x/y|zarr3:"
    assert {pipeline} == {URLPipeline.from_url(str(pipeline)), pickle.loads(pickle.dumps(pipeline))}
    assert "hush" not in repr(pipeline) + repr(pipeline.segments)


@pytest.mark.parametrize(
    "url", ["", "a/b|zip:", "C:/a", "s3://b|", "s3://b#f", "s3://b|a_b:", "s3://b" + "|zip:" * 32]
)
def test_a_malformed_pipeline_is_refused(url):
    with pytest.raises(URLPipelineError):
        URLPipeline.from_url(url)


def test_parts_of_the_wrong_type_are_refused():
    for make in (
        URLPipeline,
        URLPipeline.from_url,
        lambda v: PipelineSegment(scheme="a", body=v, query=None),
    ):
        with pytest.raises(TypeError):
            make(["a:"])


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("file://{}/a|n5:", "Unknown stage 'n5:'"),
        ("file://{}/a.zip|zip:|ocdbt:|zarr3:", "Unknown stage 'ocdbt:'"),
        ("file://{}/a|zarr3:|zip:", "must come last"),
        ("file://{}/a|zarr3:../b", "without '.'"),
        ("file://{}/a|zip:?x", "query"),
        ("file://host{}/a|zarr3:", "absolute path"),
        ("qqq://a|zarr3:", "'qqq://'"),
        ("zarr3://nothing", "does not start with a URL"),
        ("zarr3://qqq:a", "not a URL"),
    ],
)
def test_a_stage_that_cannot_be_opened_is_named_and_nothing_is_created(tmp_path, url, words):
    with pytest.raises(URLPipelineError, match=words):
        zarr.create_group(url.format(tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("spell", [str, URLPipeline.from_url])
def test_the_last_stage_is_the_format(tmp_path, zarr_format, spell):
    def url(name, zarr_format=zarr_format):
        return spell(f"{tmp_path.as_uri()}/{name}|zarr{zarr_format}:")

    made = [
        zarr.create_array(url("a"), data=np.arange(4), zarr_format=None),
        zarr.open_array(url("b"), shape=(4,)),
        zarr.zeros((4,), store=url("c")),
        zarr.open_group(url("d")),
        zarr.open(url("e"), mode="w"),
        zarr.from_array(url("f"), data=np.ones(4)),
    ]
    zarr.copy(zarr.ones(4, zarr_format=5 - zarr_format), url("g"))
    made.append(zarr.open(tmp_path / "g"))
    assert [node.metadata.zarr_format for node in made] == [zarr_format] * len(made)
    assert zarr.load(url("a")).tolist() == [0, 1, 2, 3]
    with pytest.raises(ArrayNotFoundError):
        zarr.open_array(url("a", 5 - zarr_format), mode="r")
    with pytest.raises(ValueError, match="conflicts"):
        zarr.open_array(url("a"), zarr_format=5 - zarr_format)


def test_what_tensorstore_and_neuroglancer_print_is_opened(tmp_path):
    write_archive(tmp_path / "any name")
    start = (tmp_path / "any name").as_uri()
    printed = tensorstore.open(f"{start}|zip:a%20b|zarr3:").result().url
    for url in (printed, f"{start}|zip:|zarr3:a%20b/", f"{start}|zip:a b|zarr:", f"{start}|zip:a b|auto"):
        assert (zarr.open(url, mode="r")[3] == VALUES[3]).all()
    zarr.create_array(tmp_path / "old", data=np.arange(3), zarr_format=2)
    assert zarr.open(f"zarr://{tmp_path.as_uri()}/old", mode="r")[2] == 2


def test_a_local_archive_is_written_through_a_pipeline_also_by_the_command(tmp_path):
    zarr.create_array(tmp_path / "a", data=np.arange(3))
    assert not main(["copy", f"{tmp_path.as_uri()}/a|zarr3:", f"{tmp_path.as_uri()}/out|zip:in|zarr2:"])
    assert "in/.zarray" in zipfile.ZipFile(tmp_path / "out").namelist()


def test_a_pipeline_may_start_in_memory():
    kept = zarr.create_array("memory://some/where|zarr3:", data=np.arange(3))
    assert zarr.open(URLPipeline.from_url("memory:some/where"))[:].tolist() == kept[:].tolist()


def test_a_remote_archive_is_read_by_ranges(http, monkeypatch):
    monkeypatch.setattr("zarr.engine.freshness.FRESH_SECONDS", 1000)
    write_archive(http.root / "a b.zip")
    group = zarr.open(f"{http.url}/a%20b.zip?sig=1|zip:|zarr3:")
    assert group.read_only and sorted(group) == ["a b", "plain"]
    sharded, plain = group["a b"], group["plain"]
    assert (sharded[40] == VALUES[40]).all()
    ranges = [r.range.removeprefix("bytes=").split("-") for r in http.take_requests() if r.method == "GET"]
    assert sum(int(last) - int(first) for first, last in ranges) < VALUES.nbytes / 4
    assert (plain[1] == VALUES[1, :8]).all() and (sharded[41] == VALUES[41]).all()
    assert [request.query for request in http.take_requests()] == ["sig=1"] * 2
    assert (pickle.loads(pickle.dumps(sharded))[:] == VALUES).all()
    assert group.store == pickle.loads(pickle.dumps(group.store))


def test_an_archive_in_a_bucket_is_found_by_its_name_and_a_folder_of_that_name_too(s3, tmp_path):
    write_archive(tmp_path / "a.ozx", compression=zipfile.ZIP_STORED)
    put(resolve(s3.url, storage_options=s3.options), "my image.ozx", (tmp_path / "a.ozx").read_bytes())
    for url in ("my image.ozx", "my%20image.ozx|zip:", "my%20image.ozx|zarr3:"):
        assert zarr.open(f"{s3.url}/{url}", storage_options=s3.options)["a b"][5, 7] == VALUES[5, 7]
    zarr.create_array(f"{s3.url}/folder.zip", data=np.arange(3), storage_options=s3.options)
    assert zarr.open(f"{s3.url}/folder.zip", storage_options=s3.options)[2] == 2
    for url in ("my image.ozx", "new.ozx", "new.zip|zip:"):
        with pytest.raises(ValueError, match="only be read"):
            zarr.create_group(f"{s3.url}/{url}", storage_options=s3.options)
    with pytest.raises(FileNotFoundError, match="absent.zip"):
        zarr.open(f"{s3.url}/absent.zip|zip:", storage_options=s3.options)
    with pytest.raises(ValueError, match="is a folder"):
        zarr.open(f"{s3.url}|zip:", storage_options=s3.options)


def test_a_remote_archive_may_be_large_compressed_nested_replaced_or_damaged(http):
    def publish(data, many=0):
        with zipfile.ZipFile(http.root / "a.zip", "w") as archive:
            archive.writestr("key", data)
            archive.writestr("packed", data, zipfile.ZIP_DEFLATED)
            archive.write(http.root / "inner.zip", "inner.zip")
            padded = zipfile.ZipInfo("padded")
            padded.extra = b"\xff\xff\xf4\x01" + bytes(500)
            archive.writestr(padded, data)
            for number in range(many):
                archive.writestr(f"many/{number}", b"")

    write_archive(http.root / "inner.zip")
    publish(b"0123", many=1500)
    store = resolve(f"{http.url}/a.zip|zip:")
    assert len(listed(store.list_prefix("many/"))) == 1500 and sync(store.getsize("packed")) == 4
    assert (get(store, "padded"), get(store, "absent"), sync(store.exists("key"))) == (b"0123", None, True)
    assert (get(store, "key", RangeByteRequest(1, 3)), store.traits.serves_ranges) == (b"12", True)
    assert (get(store, "packed", SuffixByteRequest(1)), store.traits.serves_ranges) == (b"3", False)
    assert zarr.open(f"{http.url}/a.zip|zip:inner.zip|zip:a b")[9, 9] == VALUES[9, 9]
    publish(b"abcdefg")
    assert get(store, "key", SuffixByteRequest(3)) == b"efg"
    (http.root / "a.zip").write_bytes((http.root / "a.zip").read_bytes().replace(b"abcdefg", b"abcdefG", 1))
    with pytest.raises(ValueError, match="'key' in .*a.zip.*damaged"):
        get(store, "key")


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setitem(registry._others, "url_adapters", registry.Registry())


class Below(URLPipelineAdapter):
    contexts = []

    @classmethod
    async def open_pipeline_segment(cls, segment, context):
        cls.contexts.append(context)
        if segment.body in ("//root", "nonsense"):
            return StorePath(MemoryStore(), "in") if segment.body == "//root" else 3
        return await context.resolve_preceding() / segment.body


def test_an_adapter_opens_its_stage(tmp_path, own_registry):
    registry.register_url_adapter("My.Below", Below)
    url = f"{tmp_path.as_uri()}|my.below:a|my.below:b|zarr2:c"
    zarr.create_array(url, name="d", data=np.arange(3), zarr_format=2)
    assert (tmp_path / "a/b/c/d/.zarray").exists()
    assert zarr.open(url, path="d", mode="r").read_only
    assert (Below.contexts[-1].preceding_url, Below.contexts[-1].read_only) == (tmp_path.as_uri(), True)
    root = zarr.open_group(URLPipeline.from_url("my.below://root"), storage_options={"key": "hush"})
    assert (root.path, Below.contexts[-1].storage_options) == ("in", {"key": "hush"})
    assert "hush" not in repr(Below.contexts[-1])
    with pytest.raises(URLPipelineError, match="first"):
        zarr.open(URLPipeline.from_url("my.below:a"))
    with pytest.raises(TypeError, match="StorePath"):
        zarr.open(URLPipeline.from_url("my.below:nonsense"))


def test_adapters_are_found_by_entry_points_and_some_schemes_are_reserved(
    tmp_path, own_registry, monkeypatch
):
    entries = [
        importlib.metadata.EntryPoint("other", "no_such_package:Adapter", "zarr.url_adapters"),
        importlib.metadata.EntryPoint("below", f"{__name__}:Below", "zarr.url_adapters"),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_installed_entry_points", lambda: importlib.metadata.EntryPoints(entries))
        assert registry.get_url_adapter("below") is Below
    assert zarr.open_group(f"{tmp_path.as_uri()}|below:a").path == "a"
    with pytest.warns(ZarrUserWarning, match="replaces"):
        registry.register_url_adapter("below", type("Other", (Below,), {}))
    for scheme in ("file", "zarr3", "a_b"):
        with pytest.raises(ValueError, match="reserved"):
            registry.register_url_adapter(scheme, Below)
