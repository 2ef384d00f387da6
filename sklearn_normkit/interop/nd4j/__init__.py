"""ND4J's saved normalizers."""
