add_executable(mneme_command Mneme.cpp)
set_target_properties(mneme_command PROPERTIES OUTPUT_NAME mneme)
install(TARGETS mneme_command RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")

add_executable(signal-witness SignalWitness.cpp)
install(TARGETS signal-witness RUNTIME DESTINATION lib)
mneme_set_warnings(mneme_command signal-witness)
