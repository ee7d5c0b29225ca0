"""Keeps a chart's generated passwords and certificates from changing unless they are lost or someone asks.

The builder renders such a chart as often as `renders` asks, and `names` gives objects with random names steady ones.
`fields` finds the fields that differ between the renders, `patterns` the random values inside a longer text, and
`words` what is fixed within one of those. `values` chooses what each value becomes, with `derivations` for those that
follow from another, `certificates` for those that sign each other, and `moves` for those that a new chart keeps
elsewhere. `renewals` says which writes replace a value. The runtime calls `keeper`, which joins these up.
"""
