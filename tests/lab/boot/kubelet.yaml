apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration

# The kubelet accepts anyone, but only the lab's own network reaches it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}

# It shares this machine's kernel and disk, and must leave them alone.
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /run/volume-plugins
failSwapOn: false
failCgroupV1: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}

# The lease is renewed four times in its duration. A node that is silent for 10 s is NotReady.
nodeLeaseDurationSeconds: 8
nodeStatusUpdateFrequency: 2s

# Every look-up fails at once. Without a server here, each pod would get a warning that real clusters do not give.
clusterDNS: [127.0.0.1]
