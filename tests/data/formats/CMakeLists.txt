include(records.cmake)
include(arrays.cmake)
