podring_test(series_test SOURCES times_test.cc windows_test.cc LIBRARIES podring_data absl::time)
