- id: evalgate
  name: evalgate
  description: Stop a push that regresses a stable case.
  entry: evalgate hook run
  language: python
  stages: [pre-push]
  pass_filenames: false
  always_run: true
  verbose: true
