"""Read autovacuum entries from server logs, in whatever container they come."""
