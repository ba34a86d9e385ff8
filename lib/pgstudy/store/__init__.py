"""The DuckDB store: its format, its journal, and moving runs between stores."""
