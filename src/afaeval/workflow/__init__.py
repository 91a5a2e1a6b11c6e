"""What the workflow needs beyond the stages: jobs, fingerprints and the results folder."""
