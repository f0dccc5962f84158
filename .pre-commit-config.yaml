# The same tools and versions as `make lint`, from the project's own environment.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: no-outputs
        name: notebooks have no outputs
        entry: '"output_type":'
        language: pygrep
        files: ^notebooks/
