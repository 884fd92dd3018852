# Explicit FMAs only, so that no result depends on how a loop was vectorized or inlined.
set(kmuon_arithmetic_flags -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL IntelLLVM)
  # Its default model reorders sums, and takes NaNs for impossible.
  set(kmuon_arithmetic_flags -fp-model=precise -ffp-contract=off -Wno-overriding-option)
endif()

if(KMUON_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer ${sanitizers})
  # Under ASan, g++ 12 warns falsely about std::regex.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>)
  add_link_options(${sanitizers})
endif()

if(KMUON_FUZZ)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fsanitize=fuzzer-no-link>)
endif()

# For kmuon's own source; none of it is passed on.
function(kmuon_strict target)
  target_compile_options(${target} PRIVATE ${kmuon_arithmetic_flags} -fno-math-errno
    -Wall -Wextra -Wshadow $<$<BOOL:${KMUON_WERROR}>:-Werror>)
endfunction()

# A program compiles some of the same templates as the library, with flags of its own, and a linker
# keeps the first copy that it meets. This has the library call its own copies, and so keep its bits.
function(kmuon_prefer_own_code library)
  get_target_property(type ${library} TYPE)
  if(NOT CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
    return()
  elseif(type STREQUAL SHARED_LIBRARY)
    target_link_options(${library} PRIVATE LINKER:-Bsymbolic-functions)
  elseif(NOT SYCL IN_LIST Kokkos_DEVICES)  # its driver looks for kernels wherever an archive is named
    # Link options come before a program's objects.
    set(first "LINKER:--whole-archive,$<TARGET_FILE:$<TARGET_NAME:${library}>>,--no-whole-archive")
    if(PROJECT_IS_TOP_LEVEL)  # kmuon's own programs have its flags, and a test replaces an object
      set(first "$<INSTALL_INTERFACE:${first}>")
    endif()
    target_link_options(${library} INTERFACE "${first}")
  endif()
endfunction()
