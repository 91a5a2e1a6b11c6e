# yaml-language-server: $schema=../study.schema.json
# The paper's synthetic study (appendix C.1), at the scale of its table C.2.
name: paper_synthetic
estimators: [onestep, total, total_bootstrap, bootstrap, marginal, copula, clt]
replicates: 500
shard: 10
draws: 200  # the table has 100, but `bootstrap` needs a draw for each of its 200 refits
chains: 100
chain_length: 500
rho: 0.5
tasks:
  linear: &task
    data: {synthetic: linear}
    rows: [100, 300]
    evaluated: 200
    missing: {mechanism: mar, rates: [0, 0.1, 0.2, 0.3, 0.4]}
    policies: singles
    backbone: {name: pfn, family: linear, preset: paper}
  gmm:
    <<: *task
    data: {synthetic: gmm}
    backbone: {name: pfn, family: gmm, preset: paper}
  bnn:
    <<: *task
    data: {synthetic: bnn}
    rows: [100, 500]
    backbone: {name: pfn, family: bnn, preset: paper}
