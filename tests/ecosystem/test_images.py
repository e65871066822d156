import geopandas
import ngff_zarr
import numpy as np
import ome_zarr_models.v04
import ome_zarr_models.v05
import pandas as pd
import pytest
import shapely
import spatialdata
import tifffile
from anndata import AnnData
from napari.components import ViewerModel
from ome_zarr import format, io, reader, writer
from spatialdata import models

import zarr

IMAGE = np.random.default_rng(0).integers(0, 255, (3, 128, 128), "u1")
LABELS = (np.arange(128 * 128).reshape(128, 128) // 4096).astype("u2")


@pytest.mark.parametrize("version", [format.FormatV04(), format.FormatV05()], ids=["2", "3"])
def test_ome_zarr_pyramid_with_labels(tmp_path, version):
    root = zarr.open_group(tmp_path, mode="w", zarr_format=version.zarr_format)
    writer.write_image(IMAGE, root, scale_factors=[2, 4], axes="cyx", fmt=version)
    writer.write_labels(LABELS, root, name="cells", scale_factors=[2, 4], axes="yx", fmt=version)
    image, labels = (node.data for node in reader.Reader(io.parse_url(tmp_path))() if node.data)
    assert [level.shape[-1] for level in image] == [128, 64, 32]
    np.testing.assert_array_equal(image[0], IMAGE)
    np.testing.assert_array_equal(labels[0], LABELS)


def test_tifffile_pyramid(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(IMAGE[0], tile=(32, 32), subifds=1, compression="zlib")
        file.write(IMAGE[0, ::2, ::2], tile=(32, 32), subfiletype=1)
    with tifffile.imread(tmp_path / "a.ome.tif", aszarr=True) as store:
        levels = zarr.open(store, mode="r")
        np.testing.assert_array_equal(levels["0"][10:70, 5], IMAGE[0, 10:70, 5])
        np.testing.assert_array_equal(levels["1"][:], IMAGE[0, ::2, ::2])


def test_tifffile_sequence(tmp_path):
    for number, plane in enumerate(IMAGE):
        tifffile.imwrite(tmp_path / f"{number}.tif", plane)
    with tifffile.TiffSequence(str(tmp_path / "*.tif")).aszarr() as store:
        np.testing.assert_array_equal(zarr.open(store, mode="r")[:], IMAGE)


def test_tifffile_writing(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(128, 128), dtype="u1", tile=(32, 32))
    with tifffile.imread(tmp_path / "a.tif", mode="r+", aszarr=True) as store:
        zarr.open(store, mode="r+")[:] = IMAGE[0]
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), IMAGE[0])


def test_spatialdata_with_every_kind_of_element(tmp_path):
    points = pd.DataFrame({"x": [1.0, 50.0], "y": [2.0, 60.0]})
    shapes = geopandas.GeoDataFrame(geometry=[shapely.box(0, 0, 9, 9)])
    cells = pd.DataFrame({"region": pd.Categorical(["cells"] * 3), "id": [1, 2, 3]}, index=list("abc"))
    table = AnnData(np.eye(3), obs=cells)
    spatialdata.SpatialData(
        images={"image": models.Image2DModel.parse(IMAGE, dims=("c", "y", "x"), scale_factors=[2])},
        labels={"cells": models.Labels2DModel.parse(LABELS, dims=("y", "x"))},
        points={"points": models.PointsModel.parse(points)},
        shapes={"shapes": models.ShapesModel.parse(shapes)},
        tables={"table": models.TableModel.parse(table, "cells", region_key="region", instance_key="id")},
    ).write(tmp_path / "a.zarr")

    data = spatialdata.read_zarr(tmp_path / "a.zarr")
    np.testing.assert_array_equal(data["image"]["scale0"]["image"], IMAGE)
    np.testing.assert_array_equal(data["cells"], LABELS)
    np.testing.assert_array_equal(data["points"].compute()[["x", "y"]], points)
    np.testing.assert_array_equal(data["table"].X, np.eye(3))
    assert data["shapes"].area.tolist() == [81]

    data["more"] = models.Labels2DModel.parse(LABELS.T, dims=("y", "x"))
    data.write_element("more")
    data.delete_element_from_disk("shapes")
    data = spatialdata.read_zarr(tmp_path / "a.zarr")
    np.testing.assert_array_equal(data["more"], LABELS.T)
    assert not data.shapes


@pytest.mark.parametrize("lazy", [False, True], ids=["array", "view"])
def test_napari_takes_images_channels_pyramids_and_labels(lazy):
    full, half, labels = (zarr.array(values) for values in (IMAGE, IMAGE[:, ::2, ::2], LABELS))
    if lazy:
        full, half, labels = full.lazy, half.lazy, labels.lazy
    viewer = ViewerModel()
    np.testing.assert_array_equal(viewer.add_image(full).data, IMAGE)
    np.testing.assert_array_equal([layer.data for layer in viewer.add_image(full, channel_axis=0)], IMAGE)
    np.testing.assert_array_equal(
        viewer.add_image([full, half], channel_axis=0)[2].data[1], IMAGE[2, ::2, ::2]
    )
    np.testing.assert_array_equal(viewer.add_labels(labels).data, LABELS)


@pytest.mark.parametrize("converted", [False, True])
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_labelled_pyramid_is_valid_and_read_by_others(tmp_path, version, converted):
    tifffile.imwrite(tmp_path / "a.ome.tif", IMAGE, metadata={"axes": "CYX", "PhysicalSizeX": 0.5})
    first = {"0.4": "0.5", "0.5": "0.4"}[version] if converted else version
    image = zarr.pyramid(tmp_path / "a.ome.tif", tmp_path / "first", 2, channels=list("abc"), version=first)
    zarr.pyramid(LABELS, image, name="labels/cells")
    zarr.pyramid(image, levels=3)
    zarr.copy(image, path := tmp_path / "image", zarr_format=2 if version == "0.4" else 3)

    schemas = ome_zarr_models.v04 if version == "0.4" else ome_zarr_models.v05
    assert schemas.Image.from_zarr(zarr.open_group(path, mode="r")).labels is not None
    schemas.ImageLabel.from_zarr(zarr.open_group(path / "labels/cells", mode="r"))
    image, labels = (node for node in reader.Reader(io.parse_url(path))() if node.data)
    assert image.metadata["channel_names"] == list("abc") and len(labels.data) == 3
    np.testing.assert_array_equal(labels.data[0], LABELS)
    levels = ngff_zarr.from_ngff_zarr(path, validate=True).images
    assert [level.scale["x"] for level in levels] == [0.5, 1, 2]
    np.testing.assert_array_equal(levels[0].data, IMAGE)
