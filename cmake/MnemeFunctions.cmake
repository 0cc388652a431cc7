# add_mneme(<target>)
#
# Links <target> against libmnemert, for record_scope and annotate, and compiles it with line
# tables, so that records carry each kernel's source file and line range.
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
endfunction()
