# find_package(Millrace) gives the target Millrace::millrace.
if(TARGET Millrace::millrace)
  return()
endif()

# CMake may have come through the link /lib.
get_filename_component(_millrace "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_millrace "${_millrace}/../../.." ABSOLUTE)
add_library(Millrace::millrace INTERFACE IMPORTED)
set_target_properties(Millrace::millrace PROPERTIES
  INTERFACE_COMPILE_FEATURES cxx_std_20
  INTERFACE_INCLUDE_DIRECTORIES "${_millrace}/include;${_millrace}/lib/millrace/include"
  INTERFACE_LINK_LIBRARIES "${_millrace}/lib/millrace/libmillrace.so;-pthread"
  INTERFACE_LINK_OPTIONS "LINKER:-rpath,${_millrace}/lib/millrace")
unset(_millrace)
