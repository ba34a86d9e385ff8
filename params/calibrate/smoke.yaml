# Seconds: shows that the study runs. Too small and too short to trust.
rows: 100000
blocks: 3
