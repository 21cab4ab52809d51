- id: vbuild-lint
  name: vbuild lint
  description: Find cache-mount hazards and drift in Dockerfiles and CI scripts.
  entry: vbuild lint
  language: python
  # Drift and lock order lie between files, so any change checks them all.
  pass_filenames: false
  always_run: true

- id: vbuild-render-check
  name: vbuild render --check
  description: Fail if the files rendered from versions.json are out of date.
  entry: vbuild render --check
  language: python
  # Rendering also reads pyproject.toml, requirement files and templates, wherever they are.
  pass_filenames: false
  always_run: true
