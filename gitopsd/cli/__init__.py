"""The command line, which is the top layer: only `gitopsd.__main__` and the `gitopsd` script call it.

main.py runs the click group of group.py, and turns every ending into an exit status. Each subcommand (commands/) gets
an `Invocation`, which holds the flags that options.py adds to all of them. A command either does its work in this
process, or asks a daemon through the `Client`. view/ turns the result into text.
"""
