podring_test(spark_test
  SOURCES pods_and_files_test.cc submit_test.cc
  LIBRARIES podring_job_files podring_pod_template podring_spark LibArchive::LibArchive)
