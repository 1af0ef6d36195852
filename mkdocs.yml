site_name: skipjax
site_dir: build/site
use_directory_urls: false
hooks: [docs/hooks.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer]
extra_css: [docs/site.css]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { show_source: false, separate_signature: true, merge_init_into_class: true, filters: ["!^_", "!^model_"] }
validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
not_in_nav: |
  /experiments/results/
  /examples/results/
nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/choose-skips.md
      - docs/tutorials/test-a-design.md
      - docs/tutorials/diagnose-a-network.md
      - docs/tutorials/measure-a-checkpoint.md
      - docs/tutorials/predict-new-rows.md
      - docs/tutorials/certify-a-network.md
  - Guides:
      - docs/guides/concepts.md
      - docs/guides/studies.md
      - docs/guides/own-work.md
      - docs/guides/choosing.md
      - docs/guides/tuning.md
      - docs/guides/scale.md
      - docs/guides/search.md
      - docs/guides/report.md
      - docs/guides/clusters.md
      - docs/guides/diagnosing.md
      - docs/guides/predicting.md
      - docs/guides/estimating.md
      - docs/guides/measuring.md
      - docs/guides/scoring.md
      - docs/guides/ranking.md
      - docs/guides/regularizers.md
      - docs/guides/certificates.md
      - docs/guides/compression.md
      - docs/guides/stochastic.md
      - docs/guides/posteriors.md
      - examples/README.md
  - Reference:
      - docs/reference/glossary.md
      - docs/reference/commands.md
      - docs/reference/study-file.md
      - docs/reference/data.md
      - docs/reference/tables.md
      - docs/reference/splits.md
      - docs/reference/models.md
      - docs/reference/topologies.md
      - docs/reference/training.md
      - docs/reference/files.md
      - docs/reference/measures.md
      - docs/reference/predictors.md
      - docs/reference/checkpoints.md
      - docs/reference/layers.md
      - docs/reference/statistics.md
      - docs/reference/bounds.md
      - docs/reference/determinants.md
      - docs/reference/api.md
  - Results:
      - docs/results/verdicts.md
      - docs/results/leaderboard.md
      - docs/results/estimates.md
      - docs/results/choosing-results.md
      - docs/results/designs.md
      - docs/results/certificate-results.md
      - docs/results/posterior-results.md
      - docs/results/cuts.md
      - docs/results/path-shares.md
      - docs/results/benchmarks.md
      - docs/results/departures.md
      - experiments/README.md
  - CHANGELOG.md
  - docs/architecture.md
