"""The methods of `Flora`, in a class for each group of commands.

A method is the only place that declares its command's options: `cli.parameters` makes the flags
from its signature, and their help from its docstring. Under `Args:`, `server (URL): ...` gives a
flag's placeholder, and ``server: As for `label`.`` takes another method's description.

Methods import what they need when they are called, so that `flora --help` starts at once.
"""
