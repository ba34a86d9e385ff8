"""Releases, throwaway clusters, cached fixtures and connections."""
