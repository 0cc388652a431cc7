# Here each target runs briefly, from a fixed seed. scripts/fuzz runs them under libFuzzer.
get_filename_component(fixtures ../fixtures ABSOLUTE)
file(GLOB Snapshots_seeds "${fixtures}/*/*.mneme")
file(GLOB Packs_seeds "${fixtures}/chunked/mneme-chunks/*.index")
file(GLOB Code_seeds "${fixtures}/*/mneme-code/*")

add_library(mneme_fuzz_seeded OBJECT Seeded.cpp)
target_link_libraries(mneme_fuzz_seeded PUBLIC mneme_recorder_core)
foreach(name Snapshots Packs Code)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE mneme_fuzz_seeded)
  target_compile_definitions(fuzz_${name} PRIVATE "MNEME_FIXTURES=\"${fixtures}\"")
  mneme_set_warnings(fuzz_${name})
  add_test(NAME Fuzz.${name} COMMAND fuzz_${name} ${${name}_seeds})
endforeach()
# Its many syncs would take minutes on a disk.
set_tests_properties(Fuzz.Packs PROPERTIES ENVIRONMENT TMPDIR=/dev/shm)
