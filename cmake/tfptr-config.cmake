# Defines tfptr::tfptr (shared) and tfptr::tfptr_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tfptr-targets.cmake)
