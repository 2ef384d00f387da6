"""The base classes of our estimators, and the schema that they check data against."""
