"""Figures, tables, controls, reports and drafts."""
