import json
import subprocess
import sys

import numpy as np
import pytest
from support.systems import needs_odd_names
from support.watched import files_in

import zarr
from zarr.cli import commands
from zarr.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

DATA = np.arange(1, 241, dtype="f4").reshape(6, 5, 8)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command beside the hierarchy `data`, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    zarr.create_array("data", name="g/t", data=DATA, chunks=(1, 5, 8), attributes={"units": "K"})

    def run(line, *more, status=0):
        assert main([*line.split(), *more]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line else out + err

    return run


def test_info_and_tree(run):
    group = zarr.open("data", mode="r")
    assert run("info data --path g/t") == f'{group["g/t"].info}\n\nAttributes\n  units  "K"\n'
    assert run("info data --complete").startswith(f"{group.info_complete()}\n\nArray")
    assert run("tree data") == f"{group.tree(plain=True)}\n"
    assert run("info data/g/t --json")["attributes"] == {"units": "K"}
    assert [node["path"] for node in run("tree data --json")] == ["", "g", "g/t"]
    assert [node["path"] for node in run("tree data --json --level 0")] == ["", "g"]


def test_copy_between_folders_zips_and_urls(run, tmp_path, s3):
    assert "copy /g/t (6, 5, 8) float32" in run("copy data a.zip --dry-run")
    assert not (tmp_path / "a.zip").exists()
    assert run("copy data a.zip --json") == {"n_copied": 3, "n_skipped": 0, "n_bytes_copied": 960}
    options = "--storage-options", json.dumps(s3.options)
    run(f"copy a.zip {s3.url}/a", *options)
    assert "ok: arrays 1, chunks 6" in run(f"verify {s3.url}/a", *options)
    run(f"copy {s3.url}/a back", *options)
    assert files_in(tmp_path / "back") == files_in(tmp_path / "data")
    assert "exists" in run("copy data back", status=2)
    assert run("copy data back --overwrite") == "all done: 3 copied, 0 skipped, 960 bytes\n"


def test_from_a_web_server(run, http):
    zarr.copy(zarr.consolidate_metadata("data"), http.root / "data")
    run(f"copy {http.url}/data twin")
    np.testing.assert_array_equal(zarr.open("twin")["g/t"][...], DATA)
    assert run(f"verify {http.url}/data --json")["chunks"] == 6


def test_copy_from_npy_and_rechunk(run):
    np.save("a.npy", DATA)
    run("copy a.npy maps --chunks 1,5,8 --compressor none --zarr-format 2")
    assert (zarr.open("maps").compressors, zarr.open("maps").metadata.zarr_format) == ((), 2)
    run(
        "rechunk maps data --dest-path s --chunks 6,1,1 --shards 6,2,2 --max-mem 0.5KiB --temp-store temp",
        *("--compressor", '{"name": "gzip", "configuration": {"level": 2}}'),
    )
    series = zarr.open("data/s")
    assert (series.chunks, series.shards, series.compressors[0].level) == ((6, 1, 1), (6, 2, 2), 2)
    np.testing.assert_array_equal(series[...], DATA)
    run("rechunk data/s whole --chunks=-1,5,8 --shards none")
    assert zarr.open("whole").chunks == DATA.shape


@needs_odd_names
def test_verify_exits_1_on_damage_but_not_for_stray_keys(run, tmp_path):
    (tmp_path / "data/\x1b]0;x\x07").write_text("?")
    assert "stray: \\x1b]0;x\\x07" in run("verify data")
    (tmp_path / "data/g/t/c/2/0/0").write_text("?")
    assert "chunk: g/t/c/2/0/0" in run("verify data", status=1)
    assert run("verify data --path g --json", status=1)["problems"][0]["key"] == "g/t/c/2/0/0"


def test_consolidate(run):
    run("copy data a.zip")
    assert run("consolidate a.zip") == "consolidated 2 nodes\n"
    assert zarr.open_consolidated("a.zip", mode="r")["g/t"].shape == DATA.shape


def test_migrate_and_remove_metadata(run, tmp_path):
    run("copy data old --zarr-format 2")
    before = files_in(tmp_path / "old")
    assert "write g/t/zarr.json" in run("migrate v3 old --dry-run --remove-v2-metadata")
    assert "Nothing was removed" in run("remove-metadata v2 old", status=2)
    assert run("migrate v3 old out --json")["written"] == ["zarr.json", "g/zarr.json", "g/t/zarr.json"]
    run("migrate v3 old")
    assert "remove g/zarr.json" in run("--verbose remove-metadata v3 old")
    assert files_in(tmp_path / "old") == before
    run("migrate v3 old")
    run("migrate v3 old", status=2)
    run("migrate v3 old --overwrite --remove-v2-metadata")
    assert not any(".z" in key for key in files_in(tmp_path / "old"))
    run("migrate v3 old --overwrite --force", status=2)
    np.testing.assert_array_equal(zarr.open("old")["g/t"][...], DATA)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "COMMAND"),
        ("info nowhere", "does not exist"),
        ("info no\x1bwhere", "no\\x1bwhere"),
        ("consolidate nowhere", "does not exist"),
        ("tree data/g/t", "is an array"),
        ("rechunk data/g/t new", "--chunks"),
        ("rechunk data/g/t new --chunks a,b", "730,10,10"),
        ("rechunk data/g/t new --chunks 1,1,1 --max-mem much", "512MiB"),
        ("copy data data/g/inside", "overlap"),
        ("info data --storage-options {secret", "JSON object"),
        ("info data --storage-options []", "JSON object"),
    ],
)
def test_an_error_is_one_line(run, tmp_path, line, words):
    before = files_in(tmp_path)
    output = run(line, status=2)
    assert output.startswith("zarr: error: ") and output.count("\n") == 1 and words in output
    assert files_in(tmp_path) == before


def test_ctrl_c_and_tracebacks(run, monkeypatch):
    with pytest.raises(FileNotFoundError):
        main(["--traceback", "info", "nowhere"])

    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "_open", interrupted)
    assert "interrupted" in run("info data", status=130)


def test_as_a_module_it_needs_no_extras_and_is_quiet_in_a_pipe(run):
    script = (
        "import runpy, sys, zarr\n"
        "assert 'zarr.tools' not in sys.modules\n"
        "sys.modules.update(dict.fromkeys(['dask', 'distributed', 'fsspec', 'obstore', 'h5py']))\n"
        "runpy.run_module('zarr', run_name='__main__')"
    )
    result = subprocess.run([sys.executable, "-c", script, "copy", "data", "twin"], capture_output=True)
    assert (result.returncode, result.stderr, result.stdout[:8]) == (0, b"", b"all done")


def test_the_options_of_the_destination_may_be_none_and_serve_the_intermediate(run, s3, monkeypatch):
    zarr.create_array(f"{s3.url}/maps", data=DATA, chunks=(1, 5, 8), storage_options=s3.options)
    mine = {"AWS_ENDPOINT_URL": s3.endpoint, "AWS_ACCESS_KEY_ID": "mine", "AWS_SECRET_ACCESS_KEY": "dummy"}
    for name, value in mine.items():
        monkeypatch.setenv(name, value)
    s3.take_requests()
    run(
        f"rechunk {s3.url}/maps {s3.url}/series --chunks 6,1,1 --max-mem 0.5KiB --temp-store {s3.url}/temp",
        *("--storage-options", json.dumps(s3.options), "--dest-storage-options", "{}"),
    )
    puts = {(r.key.partition("/")[0], r.signer[:4]) for r in s3.take_requests() if r.method == "PUT"}
    assert puts == {("series", "mine"), ("temp", "mine")}


def test_repeated_compressors_make_a_chain(run):
    run("rechunk data/g/t chain --chunks keep --compressor gzip --compressor crc32c --chunks keep")
    assert [codec.to_dict()["name"] for codec in zarr.open("chain").compressors] == ["gzip", "crc32c"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("copy data new --chunks x=1 --chunks y=2", "--chunks is given twice"),
        ("copy data new --chunks x=1,x=2", "'x' is given twice"),
        ('copy data new --storage-options {"anon":true,"anon":false}', "'anon' is given twice"),
        ("copy data new --if-exists skip --overwrite", "--overwrite contradicts --if-exists"),
        ("copy data new --compressor zstd --compressor none", "--compressor none"),
        ("copy a.npy new --path g", "nothing at the path 'g'"),
        ("verify data --source-path g", "need --source"),
    ],
)
def test_no_option_is_dropped(run, tmp_path, line, named):
    assert named in run(line, status=2)
    assert not (tmp_path / "new").exists()


def test_files_go_along_unless_told_otherwise(run, tmp_path):
    (tmp_path / "data/README").write_text("about")
    run("copy data with")
    run("rechunk data without --chunks keep --without-files")
    run("verify with --source data")
    assert "differs: README" in run("verify without --source data", status=1)


@pytest.mark.parametrize(
    ("line", "unfinished"),
    [
        ("data/g/t old --dest-path g/new", ["g/new"]),
        ("data/g/t old --dest-path g/t --overwrite", ["g/t"]),
        ("data old --overwrite", ["", "g/t"]),
    ],
)
def test_info_says_what_is_unfinished(run, tmp_path, line, unfinished):
    run("copy data old")
    assert "finished" not in run("info old")
    (tmp_path / "data/g/t/c/5/0/0").write_bytes(b"")
    run(f"rechunk {line} --chunks 2,5,8", status=2)
    assert run("info old --json")["unfinished"] == unfinished
    assert f"not finished at /{unfinished[-1]}." in run("info old")
    assert "not finished" in run("info old --path", unfinished[-1], status=2 if "new" in line else 0)
