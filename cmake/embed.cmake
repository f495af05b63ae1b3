# podring_embed(TARGET FILE...): lets the target include each FILE as the string literal NAME.inc.
function(podring_embed target)
  foreach(file IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} text)
    cmake_path(GET file FILENAME name)
    file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
  endforeach()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()

# podring_embed_package(TARGET FOLDER): lets the target include the Python modules in FOLDER as
# NAME.inc, a list of {file name, text} pairs.
function(podring_embed_package target folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.py)
  podring_embed(${target} ${files})
  set(pairs "")
  foreach(file IN LISTS files)
    cmake_path(GET file FILENAME name)
    string(APPEND pairs "{\"${name}\",\n#include \"${name}.inc\"\n},\n")
  endforeach()
  cmake_path(GET folder FILENAME name)
  file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "@pairs@" @ONLY)
endfunction()
