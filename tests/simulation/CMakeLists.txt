podring_test(simulation_test
  SOURCES attempt.cc faults.cc scenario.cc scheduler.cc simulated_port.cc simulation_test.cc
          toy_trainer.cc world.cc
  LIBRARIES podring_coordination podring_recovery)
# Unlike the other tests, it runs for longer than it compiles.
target_compile_options(simulation_test PRIVATE -O1)
