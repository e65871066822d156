site_name: zarr
site_description: Chunked, compressed N-dimensional arrays
theme:
  name: readthedocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warnings: false}
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - arrays.md
  - groups.md
  - chunks-and-shards.md
  - data-types.md
  - codecs.md
  - stores.md
  - foreign-files.md
  - many-reads.md
  - guides/pytorch.md
  - gpu.md
  - guarantees.md
  - tools.md
  - notebooks.md
  - extending.md
  - coming-from-zarr-python.md
  - configuration.md
  - performance.md
  - architecture.md
  - api.md
