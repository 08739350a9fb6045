repos:
  - repo: local # the versions of constraints.txt, as in CI
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: snakefmt
        name: snakefmt
        entry: sh -c 'PATH="$PWD/.venv/bin:$PATH" exec snakefmt "$@"' --
        language: system
        files: (Snakefile|\.smk)$
