podring_test(watch_test SOURCES journal_test.cc redaction_test.cc LIBRARIES podring_watch)
