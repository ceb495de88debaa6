version: 1
description: Two nodes on one machine.
name: sample
nodes:
  a: {}
  b: {env: {NODE: b}}
runtime: process
launcher: native
