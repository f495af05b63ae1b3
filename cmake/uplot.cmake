# uPlot draws the plots of a job's page. Only npm has it.
set(UPLOT_DIR ${PROJECT_BINARY_DIR}/uplot/package
    CACHE PATH "uPlot's npm package, unpacked. It is fetched if it is not there")

if(NOT EXISTS ${UPLOT_DIR}/dist/uPlot.iife.min.js)
  set(version 1.6.32)
  set(folder ${PROJECT_BINARY_DIR}/uplot)
  file(MAKE_DIRECTORY ${folder})
  find_program(NPM npm REQUIRED)
  cmake_path(GET NPM PARENT_PATH node_folder)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env --modify PATH=path_list_prepend:${node_folder}
            ${NPM} pack uplot@${version} --loglevel=error --no-update-notifier
    WORKING_DIRECTORY ${folder} OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  file(SHA256 ${folder}/uplot-${version}.tgz sum)
  if(NOT sum STREQUAL "4b8a8191e425658e3ea8c8c1314b0fc679c861ee3a1af2b20c7b16ba50b5133d")
    message(FATAL_ERROR "npm gave another uplot-${version}.tgz than expected; check its registry")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${folder}/uplot-${version}.tgz DESTINATION ${folder})
endif()
