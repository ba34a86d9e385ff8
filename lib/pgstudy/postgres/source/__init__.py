"""Builds from source: a tree with its patches, compiling it, and linking it in new orders."""
