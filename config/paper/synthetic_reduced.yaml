# yaml-language-server: $schema=../study.schema.json
# The synthetic study for two cores. One small network serves all three families.
name: paper_synthetic_reduced
estimators: [onestep, total, total_bootstrap, bootstrap, marginal, copula, clt]
backbone: {name: pfn, family: mixed, preset: small}
replicates: 40
shard: 40
draws: 100
refits: 20
chains: 100
chain_length: 500
rho: 0.5
tasks:
  linear: &task
    data: {synthetic: linear}
    rows: [100, 300]
    evaluated: 200
    missing: {mechanism: mar, rates: [0.1, 0.4]}
    policies: singles
  gmm:
    <<: *task
    data: {synthetic: gmm}
  bnn:
    <<: *task
    data: {synthetic: bnn}
