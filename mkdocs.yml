site_name: mpishard
site_dir: build/site
use_directory_urls: false  # So that it opens from the disk.
theme:
  name: readthedocs
  highlightjs: false  # It would come from the network.
  navigation_depth: 2
extra_css: [site.css]
hooks: [docs/site_pages.py, docs/site_reference.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: source/
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            members: false
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Home: index.md
  - Speeding up a script:
      - Making a script faster: faster.md
      - Unchanged scripts: scripts.md
      - Notebooks: service.md
      - Running: running.md
      - Files: files.md
      - Sparse solvers: solvers.md
      - Dense matrices: dense.md
      - scikit-learn and SciPy: scikit-learn.md
      - Clusters: clusters.md
      - Containers: containers.md
      - GPUs: gpus.md
  - Taking control:
      - Coming from mpi4py: mpi4py.md
      - Layouts: layouts.md
      - Arrays and halos: arrays.md
      - NumPy on every rank: numpy.md
      - Compiling: jit.md
      - Collectives: collectives.md
      - Checkpoints: checkpoints.md
      - Plans: plans.md
      - Pictures and profiles: looking.md
      - Finding faults: faults.md
      - XLA's operations: xla.md
      - XLA and MLIR text: upstream.md
  - Reference:
      - NumPy's functions: functions.md
      - Their costs and limits: numpy-costs.md
      - Arrays: reference/arrays.md
      - Layouts and plans: reference/layouts.md
      - Programs: reference/programs.md
      - Files: reference/files.md
      - Ranks, profiles and errors: reference/running.md
      - ms.collectives: reference/collectives.md
      - ms.fft: reference/fft.md
      - ms.lax: reference/lax.md
      - ms.linalg: reference/linalg.md
      - ms.random: reference/random.md
      - ms.sparse: reference/sparse.md
      - The command: reference/command.md
  - Project:
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Changelog: source/CHANGELOG.md.md
