# Writes a page's first example in `language` to the file `source`, and sets `printed` to what its
# "// prints:" comment says.
function(foveal_extract_example page language source printed)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${page})
  file(READ ${PROJECT_SOURCE_DIR}/${page} text)
  string(REGEX MATCH "```${language}\n([^`]*// prints: ([^\n]*)[^`]*)```" block "${text}")
  if(NOT block)
    message(FATAL_ERROR "${page} has no ${language} example with a '// prints:' comment")
  endif()
  set(${printed} "${CMAKE_MATCH_2}" PARENT_SCOPE)
  file(CONFIGURE OUTPUT ${source} CONTENT "${CMAKE_MATCH_1}" @ONLY)
endfunction()
