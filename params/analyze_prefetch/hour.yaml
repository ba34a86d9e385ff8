# About an hour, and 41 GB: the article's table, on the two releases that it compares and on 18.
versions: ["13", "14", "18"]
scale: 1000
concurrencies: [0, 1, 10, 20, 50, 500]
io_methods: [worker, io_uring]
other_shares: []
survey_blocks: 1
blocks: 60
budget_minutes: 50
