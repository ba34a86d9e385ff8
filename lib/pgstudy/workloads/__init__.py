"""Data and SQL that several studies can use."""
