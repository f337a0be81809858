site_name: sumsq
theme: readthedocs
strict: true
site_dir: build/site
exclude_docs: figures.py

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Guides:
      - usage.md
      - data.md
      - pictures.md
      - training.md
      - lightning.md
      - keras.md
      - recipes.md
      - large-data.md
      - goodness-of-fit.md
      - probes.md
      - regression.md
      - uncertainty.md
      - migrating.md
  - Reference:
      - reference.md
      - definitions.md
      - support.md
      - accuracy.md
      - speed.md
      - gpu.md
  - Development:
      - contributing.md
      - architecture.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "!^(about|squares|sums|names|solution|packed|grouping|moments|columns|plot_.*|has_.*|is_.*)$"]
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
