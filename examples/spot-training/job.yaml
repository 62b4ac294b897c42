name: train
hours: 1                 # what the plan prices
max_hours: 3             # the machine ends itself then, whatever is running
spot: {checkpoint_hours: 0.25, restart_hours: 0.1}
resources:
  infra: [aws/us-east-1, aws/us-west-2]
  accelerators: T4
  use_spot: true
  autostop: {idle_minutes: 10, down: true}
workdir: .
envs:
  EPOCHS: 4
  BUCKET:                # no value, so it comes from your environment
file_mounts:
  /checkpoints: {name: $BUCKET, store: s3}
results:
  out/: ./results
run: python train.py
