# yaml-language-server: $schema=../config/study.schema.json
# The paper's synthetic study with `gp`, small enough to time on one core.
estimators: [onestep, total, clt]
replicates: 40
shard: 20
draws: 200
tasks:
  linear: &task
    data: {synthetic: linear}
    rows: [300, 1000]
    missing: {mechanism: mar, rates: [0.1, 0.4]}
    policies: singles
  gmm: {<<: *task, data: {synthetic: gmm}}
