# `pre-commit install` turns these on. They use the opgen of your environment, which has your torch.
default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: opgen-generate
        name: The generated files match the specs
        entry: opgen generate --check
        language: system
        pass_filenames: false
        always_run: true
        stages: [pre-commit]
      - id: opgen-verify
        name: The delivery checklist passes
        entry: opgen verify
        language: system
        pass_filenames: false
        always_run: true
        stages: [pre-push]
