blocks: 60
seed: 1
precision: 0.0
budget_minutes: 50.0
share_data: false
versions: ['13', '14', '18']
scale: 1000
concurrencies: [0, 1, 10, 20, 50, 500]
io_methods: [worker, io_uring]
other_shares: []
survey_blocks: 1
