"""Loaders of training data, as far as NumPy and SciPy batches."""

import annbatch
import anndata
import insitubatch
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import zarr


@pytest.mark.parametrize(
    "pipeline", [{}, {"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}], ids=["own", "zarrs"]
)
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_matrix], ids=["dense", "sparse"])
def test_annbatch_shuffles_files_and_loads_each_cell_once(tmp_path, kind, pipeline):
    counts = np.random.default_rng(0).poisson(0.5, (600, 30)).astype("f4")
    paths = [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    for path, rows in zip(paths, np.split(np.arange(600), 2)):
        cells = pd.DataFrame({"row": rows}, index=[f"cell{row}" for row in rows])
        anndata.AnnData(kind(counts[rows]), obs=cells).write_h5ad(path)

    with zarr.config.set(pipeline):
        collection = annbatch.DatasetCollection(tmp_path / "collection.zarr")
        collection.add_adatas(adata_paths=paths, shuffle=True, shuffle_chunk_size=50, shard_size=256)
        loader = annbatch.Loader(batch_size=50, chunk_size=10, preload_nchunks=10, shuffle=True, to=None)
        seen = []
        for batch in loader.use_collection(collection):
            rows = batch["obs"]["row"].to_numpy()
            np.testing.assert_array_equal(scipy.sparse.csr_matrix(batch["X"]).toarray(), counts[rows])
            seen += rows.tolist()
    assert seen != sorted(seen) == list(range(600))


@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2}, {"shards": (16, 6, 8)}], ids=["3", "2", "shards"])
def test_insitubatch_splits_an_array_and_loads_each_sample_once(tmp_path, layout):
    values, layout = np.random.default_rng(0).random((160, 6, 8), "f4"), dict(layout)
    group = zarr.open_group(tmp_path, mode="w", zarr_format=layout.pop("zarr_format", 3))
    group.create_array("t2m", data=values, chunks=(8, 3, 8), **layout)

    store = insitubatch.obstore_store(tmp_path.as_uri())
    geometries = insitubatch.open_geometries(store, variables=["t2m"])
    manifest = insitubatch.split_by_chunk(geometries["t2m"], fractions=(0.8, 0.1, 0.1))
    dataset = insitubatch.InSituDataset(store, manifest, geometries=geometries, batch_size=12, block_chunks=4)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        seen = []
        for batch in (batch for split in (dataset.train, dataset.val, dataset.test) for batch in split):
            np.testing.assert_array_equal(batch.arrays["t2m"], values[batch.sample_indices])
            seen += batch.sample_indices.tolist()
        assert sorted(seen) == list(range(160))
