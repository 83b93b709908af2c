site_name: frameclust
site_dir: .site
nav:
  - Home: index.md
  - Guides:
      - Score and explain labels: guide/labels.md
      - Find segments: guide/segments.md
      - Gate a pipeline: guide/pipeline.md
  - Reference:
      - Columns: columns.md
      - Missing values and outliers: missing-values.md
      - Options, errors and accuracy: options.md
      - Row weights: weights.md
      - Groups: groups.md
      - Distances: metrics.md
      - Indices: indices.md
      - Describing clusters: describing.md
      - Wrong labels: label-issues.md
      - Outliers: outliers.md
      - Plots: plots.md
      - Clustering: clustering.md
      - Density and hierarchies: density.md
      - Models: models.md
      - Rules and reports: delivery.md
      - Quality gate: gate.md
      - Streaming: streaming.md
      - Saved files: saving.md
      - API: reference.md
  - Other libraries:
      - scikit-learn: sklearn.md
      - Dask: dask.md
      - Switching: switching.md
  - Project:
      - Performance: performance.md
      - Architecture: architecture.md
      - Changelog: changelog.md
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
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
              warn_missing_types: false
              warn_unknown_params: false
            show_root_heading: true
            heading_level: 3
            show_source: false
            show_bases: false
            filters: ["!^_"]
