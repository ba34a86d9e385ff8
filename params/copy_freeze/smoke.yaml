# Seconds: shows that the study runs. Too small and too short to trust.
versions: ["13", "14"]
scale: 1
copy_scale: 1
checksums: [false]
blocks: 1
