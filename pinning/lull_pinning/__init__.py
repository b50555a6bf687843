"""Machine topologies, Slurm's rules for pinning tasks to CPUs, and pictures of the result."""
