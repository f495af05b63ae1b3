apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
tlsCertFile: guest.crt
tlsPrivateKeyFile: guest.key
# Only the test cluster can reach it.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
# Under emulation, walking the volumes would take much of the processor.
volumeStatsAggPeriod: -1s
localStorageCapacityIsolation: false
