"""Loads and saves the normalizers of ND4J, the array library of Deeplearning4j."""
