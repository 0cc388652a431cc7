"""Findings and results as sentences, JSON and JUnit XML."""
