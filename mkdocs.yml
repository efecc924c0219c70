site_name: oclbench
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  generate.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another site
  navigation_depth: 2
extra_css: [site.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start:
      - index.md
      - concepts.md
      - Tutorial: tutorial.md
      - leaderboard.md
      - findings.md
  - Experiments:
      - running.md
      - data.md
      - backbones.md
      - clusters.md
      - tuning.md
      - speed.md
  - Results:
      - reports.md
      - verifying.md
      - exchange.md
  - Methods:
      - methods.md
      - readings.md
      - adding-a-method.md
      - add-ons.md
  - Reference:
      - python.md
      - reference.md
      - formats.md
      - development.md
