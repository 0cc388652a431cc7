# find_package(mneme) gives the target Mneme::mnemert and the function add_mneme().
include("${CMAKE_CURRENT_LIST_DIR}/mnemeTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/MnemeFunctions.cmake")
