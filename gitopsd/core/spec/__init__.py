"""The configuration that users write, as Pydantic models: `Source`, `App`, `AppSet` and `Notifier`.

One set of models gives the validation, the JSON Schema and the CRDs, so the docstrings of models and their fields are
shown to users: run `make crds` after changing one. `config` reads documents into these models, and nearly every package
uses them. `trust` limits what a tenant's document may ask for, `Access` says as whom an App acts, and `Settings` holds
the options of the process.
"""
