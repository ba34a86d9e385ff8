# Under 20 minutes: uncached only when serial, and the defaults only when serial and cached.
versions: ["9.5", "9.6", "11", "18"]
scale_factor: 0.1
workers: [0, 2]
configurations: [fixed, defaults]
load_blocks: 6
blocks: 6
