# With the `dev` extra installed and active: pip install pre-commit && pre-commit install
repos:
  - repo: local
    hooks:
      - {id: ruff-check, name: ruff check, entry: ruff check --fix, language: system, types: [python]}
      - {id: ruff-format, name: ruff format, entry: ruff format, language: system, types: [python]}
      - {id: mypy, name: mypy, entry: mypy, language: system, types: [python], pass_filenames: false}
      - {id: lint-imports, name: import contracts, entry: lint-imports, language: system, types: [python], pass_filenames: false}
