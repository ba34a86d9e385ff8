"""A workload derived from TPC-H: its data, its SQL, and answers from a second engine."""

from pgstudy.workloads.tpch.answers import Answer
from pgstudy.workloads.tpch.dataset import Dataset
from pgstudy.workloads.tpch.statements import query, statements

__all__ = ["Answer", "Dataset", "query", "statements"]
