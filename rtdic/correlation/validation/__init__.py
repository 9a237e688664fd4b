"""Tests of whether a match is correct, and of why a match failed."""
