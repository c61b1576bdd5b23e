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
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Home: index.md
      - Choosing a loss: choosing-a-loss.md
      - Walk-throughs:
          - Protein function: guides/protein-function.md
          - A product taxonomy: guides/product-taxonomy.md
          - A network's softmax: guides/softmax.md
          - Accept or review: guides/accept-or-review.md
          - Tagging: guides/tagging.md
      - Coming from hiclass or cafaeval: guides/switching.md
      - The mathematics: mathematics.md
  - Python:
      - Decide:
          - Decoding: decoding.md
          - Posteriors: posteriors.md
          - Losses: losses.md
          - A custom loss: custom-loss.md
          - Constraints: constraints.md
          - Guarantees: guarantees.md
          - Solvers: solvers.md
          - Sequences: sequences.md
          - spans.md
          - Patterns and grammars: patterns.md
      - Train:
          - PyTorch: pytorch.md
          - Estimators: estimators.md
          - The chain rule classifier: chain-rule.md
          - Calibration: calibration.md
      - Check:
          - Output for review: review.md
          - Explanations: explain.md
          - Metrics: metrics.md
          - Plots: plots.md
  - Commands:
      - Overview: command-line.md
      - hierisk calibrate: calibrate-command.md
      - decode: decode-command.md
      - sequence: sequence-command.md
      - fit, predict: fit-and-predict.md
      - evaluate: evaluate.md
      - inspect: inspect.md
      - accretion, baseline: information.md
      - cafa: cafa.md
  - Formats and limits:
      - File formats: formats.md
      - Hierarchies: hierarchies.md
      - Score files: scores.md
      - The model file: model-file.md
      - Large files: large-files.md
      - Clusters, threads and forks: cluster.md
      - Limits: limits.md
  - Benchmarks:
      - Overview: benchmarks/index.md
      - Quality:
          - benchmarks/decision-quality.md
          - benchmarks/guarantees.md
          - benchmarks/models.md
          - benchmarks/hiclass.md
          - benchmarks/cssa.md
          - benchmarks/review.md
      - Speed:
          - benchmarks/hamming.md
          - benchmarks/losses.md
          - benchmarks/cliffs.md
          - benchmarks/scale.md
          - benchmarks/sequences.md
          - benchmarks/spans.md
          - benchmarks/layers.md
          - benchmarks/cafa.md
  - API:
      - api/decoding.md
      - api/files.md
      - api/losses.md
      - api/sequences.md
      - api/estimators.md
      - api/metrics.md
      - api/plot.md
      - api/dask.md
      - api/torch.md
