"""Findings and results as sentences and JUnit XML."""
