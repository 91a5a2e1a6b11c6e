snakemake.params.job.run(snakemake.log[0])
