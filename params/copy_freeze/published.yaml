# About two hours: the article's scale, with a standby and checksums in every combination.
versions: ["13", "14", "18"]
scale: 100
copy_scale: 100
copy_standbys: [false, true]
checksums: [false, true]
blocks: 6
