apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
tlsCertFile: /lab/daemon.crt
tlsPrivateKeyFile: /lab/daemon.key
authentication:
  anonymous: {enabled: false}
  webhook: {enabled: false}
  x509: {clientCAFile: /lab/authority.crt}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
# There is no registry to get a collected image back from.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
# Emulation is slow enough without throttling.
cpuCFSQuota: false
runtimeRequestTimeout: 10m
