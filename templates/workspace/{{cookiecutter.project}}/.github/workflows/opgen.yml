name: opgen
on:
  pull_request:
  push:
    branches: [main, master]
permissions:
  contents: read
jobs:
  verify:
    runs-on: ubuntu-latest
    env:
      # Where pip finds opgen: git+https://HOST/opgen.git@TAG, or a wheel's URL. The name alone is not on PyPI.
{%- if cookiecutter.opgen_source %}
      OPGEN_SOURCE: {{ cookiecutter.opgen_source | tojson }}
{%- else %}
      OPGEN_SOURCE: {{ "${{ vars.OPGEN_SOURCE }}" }}
{%- endif %}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the signature check reads who wrote each port
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "opgen[sim] @ ${OPGEN_SOURCE:?set this variable in the repository or in the workflow}"
      - run: opgen generate --check
      - run: opgen verify --markdown | tee "$GITHUB_STEP_SUMMARY"
        shell: bash
