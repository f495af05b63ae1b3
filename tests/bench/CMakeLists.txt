podring_test(bench_test SOURCES report_test.cc
                        LIBRARIES podring_bench_report podring_recovery)
