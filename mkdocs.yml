site_name: gtjax
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            inherited_members: true
            filters: ["!^_", "!^(findings|anonymous|require_accepted|ratings)$"]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Tutorial: tutorial.md
  - Ratings:
      - reading.md
      - examples.md
      - designs.md
      - labels.md
      - missing-ratings.md
      - calls.md
      - checking.md
  - Answers:
      - coefficients.md
      - intervals.md
      - planning.md
      - batches.md
      - differentiating.md
      - sharing.md
  - Reference:
      - command-line.md
      - api.md
      - methods.md
      - validation.md
      - benchmarks.md
      - coming-from.md
      - limits.md
