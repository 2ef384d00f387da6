"""Members: the adapters through which a composer calls one transformer on one part.

They give the hybrid and the regressor one way to call this package's transformers,
those of other libraries, and frozen ones.
"""
