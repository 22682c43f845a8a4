# Links ARCHIVES into the relocatable object OUTPUT, and makes every symbol local unless the version
# script EXPORTS lists it and it has default visibility. LINKER, NM and OBJCOPY name the tools.

cmake_minimum_required(VERSION 4.4)
set(CMAKE_EXECUTE_PROCESS_COMMAND_ERROR_IS_FATAL ANY)

cmake_path(GET OUTPUT PARENT_PATH output_directory)
file(MAKE_DIRECTORY "${output_directory}")
set(partial_object "${OUTPUT}.partial")

# The final link discards a COMDAT group by its name, even if its symbols are local, so the groups
# become ordinary sections here.
execute_process(COMMAND "${LINKER}" -r --force-group-allocation --whole-archive ${ARCHIVES}
                        -o "${partial_object}")

# objcopy cannot localize a GNU unique symbol (type u, such as a static variable of an inline
# function) until it is weak.
execute_process(COMMAND "${NM}" --defined-only --extern-only "${partial_object}"
                OUTPUT_VARIABLE symbols)
string(REGEX MATCHALL " u [^\n]+" unique_symbols "${symbols}")
if(unique_symbols)
  list(TRANSFORM unique_symbols REPLACE "^ u " "--weaken-symbol=")
  execute_process(COMMAND "${OBJCOPY}" ${unique_symbols} "${partial_object}")
endif()

file(READ "${EXPORTS}" version_script)
string(REGEX REPLACE ".*global:(.*)local:.*" "\\1" global_section "${version_script}")
string(REGEX MATCHALL "[][A-Za-z0-9_]+\\*" public_patterns "${global_section}")
list(TRANSFORM public_patterns PREPEND "--keep-global-symbol=")
execute_process(COMMAND "${OBJCOPY}" --localize-hidden --wildcard ${public_patterns}
                        "${partial_object}" "${OUTPUT}")
file(REMOVE "${partial_object}")
