# Two nodes on this machine, each with its own loopback address. Needs no Docker, GPU or root.
version: 1
nodes:
  node-a: {}
  node-b: {}
runtime: process
launcher: ray
parallelism: {tp: 2}
