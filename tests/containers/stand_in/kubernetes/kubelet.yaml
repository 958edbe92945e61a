apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: cert.pem}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.244.0.1]
clusterDomain: cluster.local
resolvConf: ""
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0 # a lower one needs CAP_SYS_RESOURCE
protectKernelDefaults: true # fail rather than write to the host's kernel
# The disk is the host's, however full, and a deleted image could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 100Mi}
