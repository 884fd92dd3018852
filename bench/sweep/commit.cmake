# Writes OUTPUT, a C++ file with the commit of SOURCE. It is left alone while that stays the same.
set(commit unknown)
if(EXISTS ${SOURCE}/.git)
  execute_process(COMMAND git describe --always --dirty WORKING_DIRECTORY ${SOURCE}
    OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
namespace kmuon::bench::build {
const char* commit() { return R"text(@commit@)text"; }
}
]])
