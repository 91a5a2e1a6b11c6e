# Snakemake loads this by itself.
rerun-incomplete: true  # so that the same command resumes after a kill
nolock: true  # afaeval holds a lock per study, which ends with its process
rerun-triggers: mtime  # an artifact's name already holds its code, settings and inputs
force-use-threads: true
resources:
  gpu: 1  # Snakemake enforces a job's `gpu` only against a total, and every job would take the first GPU
scheduler: greedy
forcerun: results  # a result that is asked for by name may be an earlier study's
