import datetime

import numpy as np
import pynwb
from hdmf_zarr import NWBZarrIO, ZarrDataIO

SIGNAL = np.random.default_rng(0).random((500, 4))


def recording(data):
    file = pynwb.NWBFile("a recording", "one", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    group = file.create_electrode_group("shank", "four sites", "CA1", file.create_device("probe"))
    for _ in range(4):
        file.add_electrode(group=group, location="CA1")
    electrodes = file.create_electrode_table_region([0, 1, 2, 3], "all")
    file.add_acquisition(
        pynwb.ecephys.ElectricalSeries(name="raw", data=data, electrodes=electrodes, rate=1e3)
    )
    file.add_epoch(0.0, 0.2, ["rest"], [file.acquisition["raw"]])
    return file


def check(file):
    raw = file.acquisition["raw"]
    np.testing.assert_array_equal(raw.data[:], SIGNAL)
    assert raw.electrodes.table["group"][0].device.name == "probe"
    assert list(file.electrodes["location"][:]) == ["CA1"] * 4
    assert file.epochs["timeseries"][0][0].timeseries is raw


def test_hdmf_zarr_writes_reads_and_adds(tmp_path):
    path = str(tmp_path / "a.nwb.zarr")
    with NWBZarrIO(path, mode="w") as io:
        io.write(recording(ZarrDataIO(SIGNAL, chunks=(100, 2))))
    with NWBZarrIO(path, mode="r+") as io:
        file = io.read()
        file.add_acquisition(pynwb.TimeSeries(name="speed", data=[1.0, 2.0], unit="m/s", rate=1.0))
        io.write(file)
    with NWBZarrIO(path, mode="r") as io:
        check(file := io.read())
        assert file.acquisition["raw"].data.chunks == (100, 2)
        assert file.acquisition["speed"].data[:].tolist() == [1, 2]


def test_hdmf_zarr_converts_from_hdf5_and_back(tmp_path):
    first, second, third = (str(tmp_path / name) for name in ("a.nwb", "b.nwb.zarr", "c.nwb"))
    with pynwb.NWBHDF5IO(first, "w") as io:
        io.write(recording(SIGNAL))
    with pynwb.NWBHDF5IO(first, "r") as source, NWBZarrIO(second, mode="w") as io:
        io.export(src_io=source, write_args={"link_data": False})
    with NWBZarrIO(second, mode="r") as source, pynwb.NWBHDF5IO(third, "w") as io:
        io.export(src_io=source, write_args={"link_data": False})
    with pynwb.NWBHDF5IO(third, "r") as io:
        check(io.read())
