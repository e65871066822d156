site_name: zarr
site_description: Chunked, compressed N-dimensional arrays
theme:
  name: readthedocs
  highlightjs: false
# So that the site also works from a folder, without a server.
use_directory_urls: false
extra_css: [style.css]
hooks: [docs/release_notes.py]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions: [def_list]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warnings: false}
            filters: ["!^_[^_]", "!^(engine|mapped)$"]
            heading_level: 3
            members_order: source
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Begin:
      - index.md
      - coming-from-zarr-python.md
      - glossary.md
  - Guides:
      - guides/choosing.md
      - guides/xarray-and-dask.md
      - guides/buckets.md
      - guides/publishing.md
      - guides/cluster.md
      - guides/images.md
      - guides/pytorch.md
  - Read and write:
      - arrays.md
      - groups.md
      - many-reads.md
      - writer.md
      - views.md
      - gpu.md
      - notebooks.md
  - Decide how data is stored:
      - chunks-and-shards.md
      - data-types.md
      - codecs.md
      - stores.md
  - Move data and keep it safe:
      - tools.md
      - ome-zarr.md
      - foreign-files.md
      - guarantees.md
  - Look up:
      - configuration.md
      - performance.md
      - api.md
      - release-notes.md
  - Go deeper:
      - mechanics.md
      - extending.md
      - architecture.md
