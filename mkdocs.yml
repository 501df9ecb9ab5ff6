site_name: tfptr
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [docs/site.py]
exclude_docs: site.py
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      toc_depth: 3
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            extensions: [docs/site.py:AsHelpShows]
            docstring_style: null
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_attribute_values: false
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - pointers.md
  - ownership.md
  - binding.md
  - ecosystem.md
  - queue.md
  - batching.md
  - processes.md
  - tensorflow.md
  - javacpp.md
  - allocators.md
  - embedding.md
  - platforms.md
  - guarantees.md
  - performance.md
  - reference.md
  - architecture.md
  - changelog.md
