# add_mneme(<target> [NO_IR])
#
# Links <target> against libmnemert, for record_scope and annotate, and compiles it with line
# tables, so that records carry each kernel's source file and line range. Clang also embeds the
# LLVM IR of its device code, unless NO_IR is given.
function(add_mneme target)
  if(NOT TARGET ${target})
    message(FATAL_ERROR "add_mneme: \"${target}\" is not a target")
  endif()
  # A property, because target_link_libraries would dictate the signature of the user's own calls.
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES Mneme::mnemert)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES Mneme::mnemert)

  # These configurations have full debug information, which a later -g option would reduce.
  set(lacks_debug_info "$<NOT:$<CONFIG:Debug,RelWithDebInfo>>")
  set(clang "$<OR:$<COMPILE_LANG_AND_ID:CXX,Clang>,$<COMPILE_LANG_AND_ID:CUDA,Clang>>")
  target_compile_options(${target} PRIVATE
    "$<$<AND:${lacks_debug_info},${clang}>:-gline-tables-only>"
    "$<$<AND:${lacks_debug_info},$<COMPILE_LANG_AND_ID:CXX,GNU>>:-g1>"
    "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-lineinfo>")

  # These are the flags of mneme/_support/installation.py, which explains them.
  if(NOT "${ARGN}" STREQUAL "NO_IR")
    set(embed "--start-no-unused-arguments -Xarch_device -Wp$<COMMA>-fembed-bitcode=bitcode")
    foreach(language IN ITEMS CXX CUDA)
      set(is_recent "$<VERSION_GREATER_EQUAL:$<${language}_COMPILER_VERSION>,14>")
      set(applies "$<AND:$<COMPILE_LANG_AND_ID:${language},Clang>,${is_recent}>")
      target_compile_options(${target} PRIVATE
        "$<${applies}:SHELL:${embed} --end-no-unused-arguments>")
    endforeach()
  endif()
endfunction()
