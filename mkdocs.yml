site_name: hierisk
site_description: The valid prediction with the least expected loss, from any model's scores
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "^__call__$", "!^get_metadata_routing$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Home: index.md
      - choosing-a-loss.md
      - Walk-throughs:
          - guides/product-taxonomy.md
          - guides/softmax.md
          - guides/accept-or-review.md
          - guides/class-mix.md
          - guides/protein-function.md
          - guides/tagging.md
          - guides/switching.md
      - mathematics.md
  - Python:
      - Decide:
          - decoding.md
          - Calibration: calibration.md
          - Partial truth: partial-truth.md
          - guarantees.md
          - hierarchies.md
          - posteriors.md
          - losses.md
          - custom-loss.md
          - constraints.md
          - solvers.md
      - Check:
          - review.md
          - explain.md
          - metrics.md
          - plots.md
      - Sequences:
          - sequences.md
          - tagger.md
          - spans.md
          - patterns.md
      - Train:
          - estimators.md
          - chain-rule.md
          - pytorch.md
  - Commands:
      - Overview: command-line.md
      - calibrate: calibrate-command.md
      - decode: decode-command.md
      - sequence: sequence-command.md
      - fit, predict: fit-and-predict.md
      - evaluate: evaluate.md
      - inspect: inspect.md
      - accretion, baseline: information.md
      - cafa: cafa.md
  - Files and scale:
      - formats.md
      - scores.md
      - model-file.md
      - serving.md
      - large-files.md
      - cluster.md
      - limits.md
  - Benchmarks:
      - Overview: benchmarks/index.md
      - benchmarks/decision-quality.md
      - benchmarks/guarantees.md
      - benchmarks/speed.md
      - benchmarks/solvers.md
      - benchmarks/models.md
  - API:
      - api/decoding.md
      - api/losses.md
      - api/sequences.md
      - api/metrics.md
      - api/plot.md
      - api/files.md
      - api/estimators.md
      - api/torch.md
      - api/dask.md
