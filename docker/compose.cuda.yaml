# Give this after compose.yaml to serve from one NVIDIA GPU.
services:
  radvqa:
    image: radvqa:0.2.0-cuda
    build:
      target: cuda
    mem_limit: 6g
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
