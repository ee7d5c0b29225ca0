"""The subcommands. `cli.group` lists them in the order that `--help` shows.

A command is a function under `@click.command(cls=Command)`, which takes an `Invocation` and its own options and returns
the exit status. Its docstring is its help. It imports what is slow inside its body, so that `--help` and usage errors
stay quick, and it prints its result with `Invocation.show`.
"""
