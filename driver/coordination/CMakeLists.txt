# The driver's part in the protocol. It is free of threads and sockets, and can be simulated.
add_library(podring_coordination STATIC
  agreement.cc balancer.cc cluster.cc executor_pool.cc rank_order.cc slots.cc supervisor.cc)
target_link_libraries(podring_coordination PUBLIC podring_checkpoints PRIVATE absl::cleanup)

add_library(podring_coordinator STATIC control_server.cc coordinator.cc)
target_link_libraries(podring_coordinator PUBLIC podring_coordination)
