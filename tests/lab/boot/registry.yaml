version: 0.1
log: {level: warn}
storage: {filesystem: {rootdirectory: /opt/lab/registry}}
http: {addr: "198.51.100.1:5000"}
