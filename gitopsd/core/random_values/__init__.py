"""Keeps a chart's generated passwords and certificates from changing with every build.

The builder renders such a chart more than once. `keeper.random_fields` finds the fields that differ between the
renders, and `RandomValueKeeper` puts the live values in their place. `patterns` finds the random parts inside a longer
text, and `certificates` decides when a certificate has to be renewed. The runtime calls the keeper after a build.
"""
