"""The jobs: what a study can ask for. A job is one folder or file here, and a line in `table`.

`job` has what every job provides, and all that the engine knows of one. A job knows columns, labels
and models. It knows nothing of trust, budgets, crashes or signatures.
"""
