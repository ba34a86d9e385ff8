# With no file, it takes the question of the latest run of `compare`.
of: latest
