"""The pure part of expanding an AppSet into Apps.

`generators` turns the AppSet's generators into sets of parameters, reading only through the `GeneratorInputs` of
`inputs`. `templates` puts one set of parameters into the App template. The config package calls both.
"""
