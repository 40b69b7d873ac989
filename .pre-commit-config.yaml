repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy, import layers, migrations
        entry: make lint
        language: system
        pass_filenames: false
        types: [python]
      - id: test
        name: tests
        entry: make test
        language: system
        pass_filenames: false
        stages: [pre-push]
