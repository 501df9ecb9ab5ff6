# The C runtime alone, as static and shared libraries. The Python package does not use this file.
cmake_minimum_required(VERSION 3.21)

file(STRINGS csrc/tfptr.h version_line REGEX "^#define TFP_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(tfptr VERSION ${version} DESCRIPTION "Counted, accounted native memory" LANGUAGES C)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The kind of build" FORCE)
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_library(tfptr_objects OBJECT csrc/tfptr.c)
if(MSVC)
  message(FATAL_ERROR "tfptr is GNU C: on Windows, compile it with MinGW-w64 or Clang")
elseif(CMAKE_SYSTEM_NAME STREQUAL Linux)
  target_compile_options(tfptr_objects PRIVATE -fno-semantic-interposition)
endif()
set_target_properties(tfptr_objects PROPERTIES
  C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)

add_library(tfptr SHARED $<TARGET_OBJECTS:tfptr_objects>)
add_library(tfptr_static STATIC $<TARGET_OBJECTS:tfptr_objects>)
# Until 1.0, a minor release may change the interface.
set_target_properties(tfptr PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_target_properties(tfptr_static PROPERTIES OUTPUT_NAME tfptr)

foreach(library tfptr tfptr_static)
  add_library(tfptr::${library} ALIAS ${library})
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

# Paths in tfptr.pc are relative to it, so that `cmake --install --prefix` and moving both work.
set(pkgconfig_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pkgconfig_to_include ${pkgconfig_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tfptr.pc.in tfptr.pc @ONLY)
write_basic_package_version_file(tfptr-config-version.cmake COMPATIBILITY SameMinorVersion)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tfptr)
install(TARGETS tfptr tfptr_static EXPORT tfptr-targets)
install(EXPORT tfptr-targets NAMESPACE tfptr:: DESTINATION ${package_folder})
install(FILES csrc/tfptr.h TYPE INCLUDE)
install(FILES cmake/tfptr-config.cmake ${PROJECT_BINARY_DIR}/tfptr-config-version.cmake
  DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/tfptr.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
