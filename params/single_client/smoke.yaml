# Seconds: shows that the study runs. Too small and too short to trust.
gigabytes: 0.005
blocks: 3
