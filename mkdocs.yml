site_name: truncstats
theme:
  name: material
  font: false
nav:
  - index.md
  - choosing.md
  - estimation.md
  - regression.md
  - detection.md
  - learning.md
  - command-line.md
  - stata-and-r.md
  - methods.md
  - messages.md
  - benchmarks.md
  - api.md
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
