# These hooks run the tools that pyproject.toml pins. `make test-fast` installs them into .venv.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        files: \.py$
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        files: \.py$
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: \.py$
        pass_filenames: false
      - id: lint-imports
        name: import layers
        entry: .venv/bin/lint-imports
        language: system
        files: \.py$|^\.importlinter$
        pass_filenames: false
      - id: render
        name: Dockerfiles match their templates
        entry: .venv/bin/rlbake render --check
        language: system
        always_run: true
        pass_filenames: false
