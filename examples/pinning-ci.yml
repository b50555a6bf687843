# A GitLab CI job that catches drift between Slurm's pinning and the simulation. Run it on a
# schedule, on a runner that has Lull and may call salloc. Add --publish to feed a pool's alert.
pinning:
  tags: [login-node]
  parallel:
    matrix:
      - SALLOC_PARTITION: [main]
  variables:
    SALLOC_TIMELIMIT: "15"  # minutes; it frees the node even if the runner dies
  script:
    - lull pin verify --slurm --grid examples/pinning.grid --junit pinning.xml --html pinning.html
  artifacts:
    when: always
    paths: [pinning.html]
    reports:
      junit: pinning.xml
