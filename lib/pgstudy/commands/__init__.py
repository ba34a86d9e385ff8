"""What each `pgstudy` command does."""
